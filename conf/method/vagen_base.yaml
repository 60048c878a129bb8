# VAGEN-Base: belief, plan and prediction, token-level GAE, no dense reward.
extends: vanilla_ppo.yaml
model:
  trace: vagen
