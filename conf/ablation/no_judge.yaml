# RWM-Full without the judge. The paper has no such run.
judge:
  enabled: false
