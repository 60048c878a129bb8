data:
  env:
    name: sokoban
