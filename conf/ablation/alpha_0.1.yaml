# SCR's weight is 0.1, whatever the task.
scr:
  alpha: 0.1
