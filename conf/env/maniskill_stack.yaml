data:
  env:
    name: maniskill_stack
