# What the warm start teaches as reasoning: it restates the place and the way beside the choice.
common:
  reasoning: "{{ facts[1] }}, {{ facts[2] }}, try {{ action }}"
