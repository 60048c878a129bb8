data:
  env:
    name: thor_common_sense
