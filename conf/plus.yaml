# RWM-Plus: RWM-Full with grounded beliefs, set-based SCR, shaping that cannot be farmed, a window of
# turns, and retries of failed levels. None of that is the paper's; docs/plus.md has each part.
# The weights and step counts were chosen with the tiny model, and never tried on the 3B one.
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
  rewards:
    unfarmable: true
  grounding:
    descriptions: 1.0
    attribution: 0.1
  advantages:
    estimator: bi_level
  ppo:
    epochs: 4
scr:
  enabled: true
  set_based: true
judge:
  enabled: true
