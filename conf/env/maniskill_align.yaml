data:
  env:
    name: maniskill_align
