# The paper's model with LoRA: actor, critic and reference share one frozen backbone.
# The learning rates are ten times the paper's, as is usual for LoRA; they have not been tuned.
model:
  actor_lr: 1.0e-5
  critic_lr: 1.0e-4
  backbone:
    name: Qwen/Qwen2.5-VL-3B-Instruct
    lora_rank: 32
    train_vision: false
