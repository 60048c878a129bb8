"""Sampling episodes, and packing them for training."""
