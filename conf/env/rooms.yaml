data:
  env:
    name: rooms
model:
  sampling:
    max_reply_tokens: 256 # VAGEN's for Navigation
