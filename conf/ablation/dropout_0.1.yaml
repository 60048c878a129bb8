# The scorer sees the episode so far. Each turn's reasoning and answer are masked with chance 0.1.
scr:
  scorer:
    history: dropout
    dropout: 0.1
