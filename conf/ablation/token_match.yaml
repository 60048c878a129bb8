# SCR is 1 if one sampled attribution is the executed action, else 0.
scr:
  variant: token_match
