"""True descriptions for examples/babyai.yaml."""

from typing import Any

import numpy as np

from rwm_lit.envs.gym_task import GymTask


class OpenDoor(GymTask):
    belief_hint = (
        "Place each door in view, and then the mission's, like this: "
        "blue level left, red ahead right, mine red, ahead right, facing floor."
    )

    def describe(self, env: Any) -> list[str]:
        room, wanted = env.unwrapped, env.unwrapped.instrs.desc.color
        places = {}  # of every door, since a small model learns too little from one
        for door in room.get_room(1, 1).doors:
            if room.in_view(*door.cur_pos):
                offset = np.subtract(door.cur_pos, room.agent_pos)
                side = ("straight", "right", "left")[np.sign(offset @ room.right_vec)]
                places[door.color] = f"{'ahead' if offset @ room.dir_vec else 'level'} {side}"
        ahead = room.grid.get(*room.front_pos)
        return [
            *(f"{colour} {place}" for colour, place in sorted(places.items())),
            f"mine {wanted}",
            places.get(wanted, "out of view"),
            f"facing {ahead.type if ahead else 'floor'}",
        ]
