# Needs `pip install minigrid`. The part before the colon is a module that registers the id.
data:
  env:
    name: minigrid:MiniGrid-Empty-Random-5x5-v0
    arguments: { highlight: false }
    instruction: You are the red triangle. Reach the green square.
    actions: [Left, Right, Forward] # the first three of its seven
    max_turns: 7
    success: reward
    size: 5 # image tokens a side
