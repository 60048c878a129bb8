"""True descriptions for examples/babyai.yaml."""

from typing import Any

import numpy as np

from rwm_lit.envs.gym_task import GymTask

HEADINGS = "right", "down", "left", "up"  # in MiniGrid's order


class GoTo(GymTask):
    belief_hint = (
        "Name the mission's object and place it, like this: red ball above left, facing up."
    )

    def describe(self, env: Any) -> list[str]:
        room = env.unwrapped
        wanted = room.instrs.desc
        offsets = np.subtract(wanted.obj_poss, room.agent_pos)
        right, down = np.sign(min(offsets, key=lambda offset: abs(offset).sum()))
        row, column = ("same", "below", "above")[down], ("same", "right", "left")[right]
        return [
            f"{wanted.color} {wanted.type} {row} {column}",
            f"facing {HEADINGS[room.agent_dir]}",
        ]
