# GiGPO: no critic. Each episode is compared with the others that played its level, and each turn with
# those that had the same observation. It sets only the estimator, so it goes with any trace and rewards.
data:
  group_size: 8
model:
  advantages:
    estimator: gigpo
    lookahead: 0 # which conf/plus.yaml turns on
    turn_gamma: 0.95
