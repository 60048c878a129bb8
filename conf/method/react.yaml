# ReAct-RL: free thought before the answer, token-level GAE, no dense reward.
model:
  trace: react
  advantages:
    estimator: token_level
scr:
  enabled: false
judge:
  enabled: false
