trainer:
  max_epochs: 120
data:
  env:
    name: sokoban
model:
  ppo:
    decay_iterations: 120
