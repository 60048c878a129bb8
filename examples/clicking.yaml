# Parameterised actions on a wide picture, with the tiny model.
extends: [conf/plus.yaml, conf/model/tiny.yaml]
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 4
data:
  env:
    name: examples.clicking:Screen-v0
    task: examples.clicking.Clicking
    instruction: Click the green button. A click is given as its column and its row.
    actions: [click]
    max_turns: 2
    success: reward
    size: 5 # so 25 image tokens at most, which gives each of the 6x3 cells one
  episodes: 128
model:
  actor_lr: 7.0e-4
  grounding:
    attribution: 0.5 # or the scorer would forget its question
  sampling:
    max_reply_tokens: 64
    val_max_reply_tokens: 64
  advantages:
    lookahead: 0 # it needs listed actions
    kl_weight: 0
  ppo:
    mini_batch: 16
    epochs: 2
    decay_iterations: 12
warm_start:
  steps: 800
  single_turn_share: 0.5
  distinct_episodes: 8000
