# RWM-Plus on FrozenLake with the tiny model: minutes on two CPU cores, and nothing to download.
trainer:
  max_epochs: 150
  check_val_every_n_epoch: 15
data:
  env:
    name: frozenlake
    tile_pixels: 32
  episodes: 96
  val_episodes: 512
  retry_share: 0.5
model:
  actor_lr: 7.0e-4
  repeat_format: false
  backbone:
    name: tiny
    train_vision: false
  sampling:
    temperature: 1.0
    max_reply_tokens: 48
    val_max_reply_tokens: 48
  grounding:
    descriptions: 2.0
  advantages:
    estimator: belief
    by_field: true
    lookahead: 6
    turn_gamma: 0.7
    turn_lambda: 0.6
    kl_weight: 0
  ppo:
    mini_batch: 16
    epochs: 2
    entropy_weight: 0
    final_lr_share: 0.15
    decay_iterations: 100
scr:
  set_based: true
warm_start:
  steps: 900
  episodes: 24
  lr: 3.5e-3
  optimizer: muon
  single_turn_share: 0.8
  probe_weight: 0.2
