# conf/model/qwen_lora.yaml over a four-bit backbone (NF4), for a card of 24 GB.
extends: qwen_lora.yaml
model:
  backbone:
    nf4: true
  engine:
    memory_gb: 21
