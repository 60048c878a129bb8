# What the warm start teaches as reasoning: it restates the place and what is ahead beside the choice.
common:
  reasoning: "{{ facts[-2] }}, {{ facts[-1] }}, try {{ action }}"
