data:
  env:
    name: sokoban_hard
