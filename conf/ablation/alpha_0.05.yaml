# SCR's weight is 0.05, whatever the task.
scr:
  alpha: 0.05
