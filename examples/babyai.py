"""True descriptions for examples/babyai.yaml."""

from typing import Any

import numpy as np

from rwm_lit.envs.gym_task import GymTask


class GoTo(GymTask):
    belief_hint = "Place the mission's object by its colour, like this: red, ahead left, way free."

    def describe(self, env: Any) -> list[str]:
        room, wanted = env.unwrapped, env.unwrapped.instrs.desc
        seen = (np.subtract(x, room.agent_pos) for x in wanted.obj_poss if room.in_view(*x))
        place = "out of view"
        if (offset := min(seen, key=lambda offset: abs(offset).sum(), default=None)) is not None:
            depth = "ahead" if offset @ room.dir_vec else "level"
            place = f"{depth} {('straight', 'right', 'left')[np.sign(offset @ room.right_vec)]}"
        way = "blocked" if room.grid.get(*room.front_pos) else "free"
        return [wanted.color, place, f"way {way}"]
