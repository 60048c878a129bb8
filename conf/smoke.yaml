# Give this last. It shrinks any preset to the tiny model and some seconds on a CPU, and changes
# only sizes, so LoRA or an ablation stays on.
trainer:
  max_epochs: 2
  check_val_every_n_epoch: 2
data:
  episodes: 8
  val_episodes: 8
model:
  backbone:
    name: tiny
    image_size: null
  sampling:
    max_reply_tokens: 256
    val_max_reply_tokens: 256
  ppo:
    mini_batch: 4
warm_start:
  steps: 120
  perception_steps: 0 # the tiny model has no later blocks to skip
  episodes: 4
  lr: 5.0e-3
  optimizer: muon
  single_turn_share: 0.2
