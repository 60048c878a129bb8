# RWM-Plus on FrozenLake with the published SmolVLM-256M and LoRA, sized for two CPU cores.
extends: [plus.yaml, env/frozenlake.yaml, model/smolvlm.yaml]
trainer:
  max_epochs: 22
  check_val_every_n_epoch: 6
data:
  episodes: 32
model:
  actor_lr: 3.0e-4
  backbone:
    lora_rank: 32
  sampling:
    temperature: 1.0
    max_reply_tokens: 160
    val_max_reply_tokens: 160
  advantages:
    lookahead: 10
    turn_gamma: 0.9
    kl_weight: 0
  ppo:
    mini_batch: 4
    steady_iterations: 17 # beliefs are noisy at the full rate
    decay_iterations: 2
    final_lr_share: 0.15
    epochs: 1
warm_start:
  perception_steps: 1400
  steps: 300
  distinct_episodes: 3200
  lr: 6.0e-3
  optimizer: muon
