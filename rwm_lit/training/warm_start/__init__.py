"""The supervised warm start: format, beliefs, predictions and attribution, from random play."""
