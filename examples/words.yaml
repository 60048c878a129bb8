data:
  env:
    name: examples.words:LastWord-v0
    instruction: Answer with the last word of the list.
    images: []
    max_turns: 2
    success: reward
