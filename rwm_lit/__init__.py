"""Retrospective World Modeling: multi-turn PPO for vision-language agents, on Lightning."""
