# SCR's weight is 0.5, whatever the task.
scr:
  alpha: 0.5
