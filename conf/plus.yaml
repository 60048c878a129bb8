# RWM-Plus: RWM-Full with credit by field, values read from the agent's own beliefs in place of a
# critic, lookahead, grounded beliefs, set-based SCR, retries and a window of turns. docs/method.md
# has each part. The settings were chosen with the tiny model, and never tried on the 3B one.
extends: full.yaml
trainer:
  max_epochs: 50
data:
  retry_share: 0.5
model:
  window: 4
  grounding:
    descriptions: 2.0
  advantages:
    estimator: belief
    by_field: true
    lookahead: 20
    turn_lambda: 0.6
  ppo:
    epochs: 4
    entropy_weight: 0
scr:
  set_based: true
