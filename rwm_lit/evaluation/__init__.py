"""Evaluating a policy, and reporting and viewing the results."""
