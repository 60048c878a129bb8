# RWM-Plus: RWM-Full with credit by field, values read from the agent's own beliefs in place of a critic,
# lookahead, grounded beliefs, set-based SCR, retries and a window of turns. None of that is the paper's; docs/plus.md has
# each part. The settings were chosen with the tiny model, and never tried on the 3B one.
trainer:
  max_epochs: 50
data:
  env:
    name: sokoban
  retry_share: 0.5
model:
  trace: rwm
  window: 4
  backbone:
    name: Qwen/Qwen2.5-VL-3B-Instruct
    image_size: 504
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
  enabled: true
  set_based: true
judge:
  enabled: true
