# The tiny model on Rooms. It comes after conf/plus.yaml and conf/model/tiny.yaml.
trainer:
  max_epochs: 80
data:
  env:
    name: rooms
    frame_pixels: 128
  episodes: 64
  retry_share: 0
model:
  window: 2
  sampling:
    max_reply_tokens: 64
    val_max_reply_tokens: 64
  rewards:
    environment: 5
  advantages:
    turn_gamma: 0.5
    kl_weight: 0.05
  ppo:
    epochs: 1
    mini_batch: 8
    decay_iterations: 150
warm_start:
  steps: 3000
  single_turn_share: 0.93
