# RWM-Plus on FrozenLake with the published SmolVLM-256M and LoRA, sized for two CPU cores.
trainer:
  max_epochs: 24
  check_val_every_n_epoch: 6
checkpoint_every: 1
data:
  env:
    name: frozenlake
  episodes: 32
  val_episodes: 64
  retry_share: 0.5
model:
  actor_lr: 3.0e-4
  repeat_format: false
  backbone:
    name: HuggingFaceTB/SmolVLM-256M-Instruct
    lora_rank: 32
    train_vision: false
  engine:
    token_budget: 2048
  sampling:
    temperature: 1.0
    max_reply_tokens: 160
    val_max_reply_tokens: 160
  grounding:
    descriptions: 2.0
  advantages:
    estimator: belief
    by_field: true
    lookahead: 10
    turn_gamma: 0.9
    turn_lambda: 0.6
    kl_weight: 0
  ppo:
    mini_batch: 4
    entropy_weight: 0
scr:
  set_based: true
warm_start:
  perception_steps: 1400
  steps: 300
  episodes: 4
  distinct_episodes: 3200
  lr: 6.0e-3
  optimizer: muon
