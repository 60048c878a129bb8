# ReAct-RL: free thought before the answer, token-level GAE, no dense reward.
extends: vanilla_ppo.yaml
model:
  trace: react
