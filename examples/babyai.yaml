# A mission that differs by episode, with the tiny model. It needs `pip install minigrid`.
extends: [conf/plus.yaml, conf/model/tiny.yaml]
trainer:
  max_epochs: 20
  check_val_every_n_epoch: 10
data:
  env:
    name: minigrid:BabyAI-OpenDoorColor-v0
    task: examples.babyai.OpenDoor
    # With `debug`, opening another door ends the episode.
    arguments: { room_size: 5, debug: true, agent_pov: true, agent_view_size: 5, tile_size: 8 }
    instruction: You are the red triangle, and see what is ahead. Open the door that your mission names.
    actions: [Left, Right, Forward, null, null, Open]
    max_turns: 14
    success: reward
    size: 5
  episodes: 48
  val_episodes: 128
model:
  actor_lr: 7.0e-4
  window: 2
  prompts: examples/babyai_prompts.yaml
  sampling:
    max_reply_tokens: 96
    val_max_reply_tokens: 96
  advantages:
    lookahead: 6
    kl_weight: 0
  ppo:
    mini_batch: 16
    epochs: 2
    decay_iterations: 20
warm_start:
  steps: 1000
  episodes: 18
  lr: 5.0e-3
  single_turn_share: 1
  whole_episodes: 1
