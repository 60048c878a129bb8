"""Numbers that describe episodes, in training and evaluation alike."""
