"""The judge, which rewards true beliefs and predictions."""
