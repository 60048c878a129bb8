data:
  env:
    name: thor
