"""From results to a table with intervals, and to curves."""
