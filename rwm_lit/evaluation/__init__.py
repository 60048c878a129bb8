"""Playing test levels with any policy, and the result file that records it."""
