data:
  env:
    name: rooms_common_sense
