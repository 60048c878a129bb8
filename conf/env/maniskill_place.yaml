extends: maniskill.yaml
data:
  env:
    name: maniskill_place
