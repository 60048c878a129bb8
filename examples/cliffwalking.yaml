data:
  env:
    name: CliffWalking-v1
    instruction: Walk to the goal at the bottom right. Stepping off the cliff sends you back.
    actions: [Up, Right, Down, Left]
    max_turns: 16
    success: observation=47 # the goal's cell
model:
  rewards:
    environment: 0.02 # the weight of its own reward, which is -100 for a fall
