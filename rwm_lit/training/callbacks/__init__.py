"""Callbacks that reward a rollout, log it, validate and save."""
