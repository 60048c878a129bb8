data:
  env:
    name: maniskill_drawer
