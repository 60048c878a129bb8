# RWM-Plus on FrozenLake with the tiny model: minutes on two CPU cores, and nothing to download.
extends: [plus.yaml, env/frozenlake.yaml, model/tiny.yaml]
trainer:
  max_epochs: 150
  check_val_every_n_epoch: 15
data:
  env:
    tile_pixels: 32
  episodes: 96
  val_episodes: 512
model:
  actor_lr: 7.0e-4
  sampling:
    max_reply_tokens: 48
    val_max_reply_tokens: 48
  advantages:
    lookahead: 6
    turn_gamma: 0.7
    kl_weight: 0
  ppo:
    mini_batch: 16
    epochs: 2
    final_lr_share: 0.15
    decay_iterations: 100
warm_start:
  steps: 900
  lr: 3.5e-3
  single_turn_share: 0.8
