data:
  env:
    name: maniskill_place
