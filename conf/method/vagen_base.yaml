# VAGEN-Base: belief, plan and prediction, token-level GAE, no dense reward.
model:
  trace: vagen
  advantages:
    estimator: token_level
scr:
  enabled: false
judge:
  enabled: false
