# RWM-Base with SCR, on top of either preset. The paper names no such run.
model:
  advantages:
    estimator: token_level
scr:
  enabled: true
judge:
  enabled: false
