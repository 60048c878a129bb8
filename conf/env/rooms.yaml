data:
  env:
    name: rooms
