# GRPO: no critic. Each episode is compared with the others that played its level.
# It sets only the estimator, so it goes with any trace and any rewards.
data:
  group_size: 8
model:
  advantages:
    estimator: grpo
    lookahead: 0 # which conf/plus.yaml turns on
