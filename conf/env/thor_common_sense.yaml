data:
  env:
    name: thor_common_sense
model:
  sampling:
    max_reply_tokens: 256 # VAGEN's for Navigation
