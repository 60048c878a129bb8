# GiGPO: no critic. Each episode is compared with the others that played its level, and each turn with
# those that had the same observation. It sets only the estimator, so it goes with any trace and rewards.
extends: grpo.yaml
model:
  advantages:
    estimator: gigpo
    turn_gamma: 0.95
