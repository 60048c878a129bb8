"""Callbacks that add rewards to a rollout, watch the run and save it."""
