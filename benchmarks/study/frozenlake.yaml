trainer:
  max_epochs: 80
data:
  env:
    name: frozenlake
    tile_pixels: 32
model:
  ppo:
    decay_iterations: 80
