# The scorer sees the episode so far, and with it the answer that it is asked for.
scr:
  scorer:
    history: free
