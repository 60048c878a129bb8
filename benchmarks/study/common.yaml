# What every run of the study shares. It comes after conf/model/tiny.yaml.
trainer:
  check_val_every_n_epoch: 10
data:
  val_episodes: 128
model:
  sampling:
    max_reply_tokens: 48
    val_max_reply_tokens: 48
  advantages: # back to the defaults: the quickstart's were chosen for RWM-Full alone
    turn_gamma: null
    turn_lambda: 1.0
  ppo:
    final_lr_share: 0.25
warm_start:
  episodes: 32
