# RWM-Base: the trace with retrospection, but token-level GAE and no dense reward.
# All else is as in conf/full.yaml.
extends: [full.yaml, method/vagen_base.yaml]
model:
  trace: rwm
