"""The dense rewards, which are added to the environment's after a rollout."""
