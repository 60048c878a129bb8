# What every run of benchmarks/efficiency.py shares. It comes after conf/model/tiny.yaml.
trainer:
  enable_progress_bar: false
data:
  val_episodes: 256
model:
  sampling:
    max_reply_tokens: 48
    val_max_reply_tokens: 48
warm_start:
  steps: 1500
  episodes: 32
  lr: 3.0e-3
  single_turn_share: 0.7
