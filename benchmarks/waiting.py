"""One episode against 64, in an environment whose every step waits 200 ms.

python benchmarks/waiting.py
"""

import json
import tempfile
import time

import gymnasium
import numpy as np
from lightning import Callback

from rwm_lit.cli.common import command, quiet_libraries


class Waiting(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame = self.np_random.integers(256, size=(24, 24, 3), dtype=np.uint8)
        return 0, {}

    def step(self, action):
        time.sleep(0.2)
        return 0, 0.0, False, False, {}

    def render(self):
        return self.frame


gymnasium.register("Waiting-v0", "waiting:Waiting")


class Clock(Callback):
    """The seconds and the steps of the latest iteration's rollout."""

    def on_train_epoch_start(self, trainer, agent) -> None:
        self._start = time.perf_counter()

    def on_train_batch_start(self, trainer, agent, rollout, _) -> None:
        steps = sum(turn.trace.action is not None for turn in rollout.turns())
        self.found = {"seconds": round(time.perf_counter() - self._start, 2), "steps": steps}


def main() -> None:
    from rwm_lit.setup.trainer import FitCLI

    quiet_libraries()
    env = {"name": "Waiting-v0", "instruction": "Wait.", "actions": "[Left, Right]", "size": 3}
    env |= {"max_turns": 4, "success": "reward"}
    options = [f"--config=conf/{name}.yaml" for name in ("full", "model/tiny")]
    options += [f"--data.env.{name}={x}" for name, x in env.items()]
    options += [
        "--warm_start.steps=120",
        "--warm_start.distinct_episodes=48",
        "--warm_start.lr=5e-3",
    ]
    options += [
        "--trainer.max_epochs=2",
        "--data.val_episodes=1",
        "--model.sampling.temperature=0.3",
    ]
    with tempfile.TemporaryDirectory() as folder:
        for episodes in 1, 64:
            own = f"--run_dir={folder}/{episodes}", f"--warm_start.shared={folder}/warm"
            run = FitCLI([*options, *own, f"--data.episodes={episodes}"])
            run.trainer.callbacks.append(clock := Clock())
            run.fit()
            print(json.dumps({"episodes": episodes, **clock.found}), flush=True)


if __name__ == "__main__":
    with command():
        main()
