"""The self-consistency reward (SCR)."""
