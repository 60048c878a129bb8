"""Gymnasium environments and their tasks. Importing this registers the environments."""

import gymnasium

gymnasium.register("rwm_lit/FrozenLake-v0", "rwm_lit.envs.frozenlake:FrozenLakeEnv")
gymnasium.register("rwm_lit/Sokoban-v0", "rwm_lit.envs.sokoban:SokobanEnv")
