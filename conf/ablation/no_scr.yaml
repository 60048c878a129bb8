# RWM-Full without SCR. The paper has no such run.
scr:
  enabled: false
