# Vanilla PPO: the answer alone, token-level GAE, no dense reward.
model:
  trace: answer
  advantages:
    estimator: token_level
scr:
  enabled: false
judge:
  enabled: false
