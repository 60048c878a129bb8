"""Sampling from a model and scoring text with it. Others use it through `Engine`."""
