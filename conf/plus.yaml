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
  ppo:
    epochs: 2
scr:
  enabled: true
  set_based: true
judge:
  enabled: true
