# VAGEN-Full: belief, plan and prediction, Bi-Level GAE and the judge.
model:
  trace: vagen
  advantages:
    estimator: bi_level
scr:
  enabled: false
judge:
  enabled: true
