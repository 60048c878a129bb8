# RWM-Full at the paper's setting: Qwen2.5-VL-3B-Instruct with full weights, on Sokoban.
# The defaults in rwm_lit/config.py are this setting; docs/method.md gives the source of each.
#
# Where ours differs from the paper, or from VAGEN where the paper is silent:
# - The judge is built in. The paper used GPT-4.1 nano.
# - SCR's scores are -5 + 10 x the softmax of each action name's log-probability. The paper gives
#   no mapping. An episode's last action gets no SCR.
# - Levels can be solved within the turn limit, and validation levels never appear in training.
# - Training samples with top-p 1 (VAGEN: 0.95), so that sampler and loss share a distribution.
# - A usable action in a badly formed reply is executed, without the format reward.
# - The prompts and Sokoban's pictures are our own.
# - It uses the GPUs that it finds; the paper used four H800s. On a single 80 GB card, AdamW keeps
#   its moments in 8 bits.
data:
  env:
    name: sokoban
model:
  trace: rwm
  backbone:
    name: Qwen/Qwen2.5-VL-3B-Instruct
    image_size: 504
  advantages:
    estimator: bi_level
scr:
  enabled: true
judge:
  enabled: true
