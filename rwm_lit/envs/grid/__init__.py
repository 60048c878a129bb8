"""The grid worlds: FrozenLake and Sokoban."""
