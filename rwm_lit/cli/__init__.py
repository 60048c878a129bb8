"""The commands' terminal side."""
