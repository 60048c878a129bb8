data:
  env:
    name: CliffWalking-v1
    instruction: Walk to the goal at the bottom right. Stepping off the cliff sends you back.
    actions: [Up, Right, Down, Left]
    max_turns: 16
    success: terminated
model:
  rewards:
    environment: 0.02 # of the environment's own reward, which is -100 for a fall
