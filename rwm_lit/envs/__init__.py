"""Gymnasium environments and their tasks. Importing this registers the environments."""

import gymnasium

gymnasium.register("rwm_lit/FrozenLake-v0", "rwm_lit.envs.grid.frozenlake:FrozenLakeEnv")
gymnasium.register("rwm_lit/Sokoban-v0", "rwm_lit.envs.grid.sokoban:SokobanEnv")
gymnasium.register("rwm_lit/Rooms-v0", "rwm_lit.envs.navigation.rooms:RoomsEnv")
gymnasium.register("rwm_lit/Thor-v0", "rwm_lit.envs.navigation.thor:ThorEnv")
gymnasium.register("rwm_lit/ManiSkill-v0", "rwm_lit.envs.manipulation.env:ManipulationEnv")
gymnasium.register("rwm_lit/OpenEnv-v0", "rwm_lit.envs.openenv:OpenEnv")
