# conf/model/qwen_lora.yaml over a four-bit backbone (NF4), for a card of 24 GB.
model:
  actor_lr: 1.0e-5
  critic_lr: 1.0e-4
  backbone:
    name: Qwen/Qwen2.5-VL-3B-Instruct
    lora_rank: 32
    nf4: true
    train_vision: false
  engine:
    memory_gb: 21
