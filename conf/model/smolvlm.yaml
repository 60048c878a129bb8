# The pretrained SmolVLM-256M with LoRA, sized for a CPU.
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 5
checkpoint_every: 1
data:
  episodes: 16
  val_episodes: 64
model:
  actor_lr: 5.0e-5
  critic_lr: 2.0e-4
  repeat_format: false
  backbone:
    name: HuggingFaceTB/SmolVLM-256M-Instruct
    lora_rank: 16
    train_vision: false
    image_size: null
  engine:
    token_budget: 2048
  sampling:
    max_reply_tokens: 128
    val_max_reply_tokens: 128
  advantages:
    turn_lambda: 0.6
    kl_weight: 0.05
  ppo:
    mini_batch: 8
    value_scale: 1
warm_start:
  steps: 200
  episodes: 4
  lr: 1.0e-3
  optimizer: adamw
  single_turn_share: 0.6
  probe_weight: 0
