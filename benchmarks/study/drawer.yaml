# The tiny model on ManiSkill's Drawer. It comes after conf/plus.yaml and conf/model/tiny.yaml.
trainer:
  max_epochs: 70
  check_val_every_n_epoch: 10
data:
  env:
    name: maniskill_drawer
    size: 4
  episodes: 32
  val_episodes: 32
  retry_share: 0
model:
  sampling:
    max_reply_tokens: 128
    val_max_reply_tokens: 128
  rewards:
    environment: 3
  advantages:
    kl_weight: 0.05
  ppo:
    epochs: 2
    mini_batch: 8
warm_start:
  steps: 2000
  episodes: 8
  distinct_episodes: 800
