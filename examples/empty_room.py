"""True descriptions and a solver for examples/minigrid.yaml.

Add `--data.env.task examples.empty_room.EmptyRoom`.
"""

from typing import Any

from rwm_lit.envs.gym_task import GymTask

HEADINGS = {"right": (1, 0), "down": (0, 1), "left": (-1, 0), "up": (0, -1)}  # in MiniGrid's order


class EmptyRoom(GymTask):
    belief_hint = "Write like this: facing up, goal 2 right, goal 1 down."

    def describe(self, env: Any) -> list[str]:
        room = env.unwrapped
        x, y = room.agent_pos
        return [
            f"facing {list(HEADINGS)[room.agent_dir]}",
            f"goal {room.width - 2 - x} right",
            f"goal {room.height - 2 - y} down",
        ]

    def solve(self, env: Any) -> list[int] | None:
        room = env.unwrapped
        queue = [(*room.agent_pos, room.agent_dir)]
        paths: dict[tuple[int, ...], list[int]] = {queue[0]: []}
        for x, y, heading in queue:
            if (x, y) == (room.width - 2, room.height - 2):
                return paths[x, y, heading]
            right, down = list(HEADINGS.values())[heading]
            moves = (
                (x, y, (heading - 1) % 4),
                (x, y, (heading + 1) % 4),
                (x + right, y + down, heading),
            )
            for action, after in enumerate(moves):
                inside = 0 < after[0] < room.width - 1 and 0 < after[1] < room.height - 1
                if inside and after not in paths:
                    paths[after] = [*paths[x, y, heading], action]
                    queue.append(after)
        return None
