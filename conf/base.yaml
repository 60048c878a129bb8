# RWM-Base: the trace with retrospection, but token-level GAE and no dense reward.
# All else is as in conf/full.yaml.
data:
  env:
    name: sokoban
model:
  trace: rwm
  backbone:
    name: Qwen/Qwen2.5-VL-3B-Instruct
    image_size: 504
  advantages:
    estimator: token_level
scr:
  enabled: false
judge:
  enabled: false
