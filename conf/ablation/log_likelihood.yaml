# SCR is the executed action's log-probability under the scores, less a uniform guess's.
scr:
  variant: log_likelihood
