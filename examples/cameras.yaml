data:
  env:
    name: examples.cameras:Drone-v0
    instruction: Move the red drone onto the green pad, by x, y and z. You see it from above and from the side.
    images: [top, side]
    max_turns: 3
    success: info.landed
    size: 5
