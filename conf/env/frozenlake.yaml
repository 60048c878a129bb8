data:
  env:
    name: frozenlake
