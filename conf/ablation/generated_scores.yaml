# The scorer writes an integer for each action, as in the paper's appendix.
scr:
  scorer:
    source: generated
