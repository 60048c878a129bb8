# The tiny model, from random weights, with a warm start and rates that suit the paper's methods.
model:
  actor_lr: 4.0e-4
  critic_lr: 1.0e-3
  repeat_format: false
  backbone:
    name: tiny
    train_vision: false
    lora_rank: null
    image_size: null
  sampling:
    temperature: 1.0
    max_reply_tokens: 256 # room for ManiSkill, whose numbers it spells
    val_max_reply_tokens: 256
  advantages:
    turn_gamma: 0.9
    turn_lambda: 0.6
    kl_weight: 0.15
  ppo:
    value_scale: 10
    final_lr_share: 0.1
    decay_iterations: 300
warm_start:
  steps: 1800
  episodes: 24
  lr: 2.5e-3
  optimizer: muon
  single_turn_share: 0.7
  probe_weight: 0.2
