data:
  env:
    name: rooms_common_sense
model:
  sampling:
    max_reply_tokens: 256 # VAGEN's for Navigation
