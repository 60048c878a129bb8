"""Steps a second and memory for each simulator, through the workers that `fit` uses.

    python benchmarks/simulators.py [--episodes 128] [--workers 2] [TASK ...]

All episodes are open at once, as in a rollout, and take random actions. The time includes their
resets, but not a first small round, in which the workers start. Memory is the sum over processes.
"""

import argparse
import time
from collections.abc import Sequence

import numpy as np
import psutil

from rwm_lit.config import MANISKILL_TASKS, EnvConfig, RewardConfig, SimulatorConfig
from rwm_lit.envs.mix import Mix
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts


class Measuring(ScriptedPlayer):
    """Keeps all episodes open at once, and notes the workers' peak memory."""

    def __init__(self, mix: Mix, episodes: int) -> None:
        super().__init__("random")
        self._mix, self.batch_size, self.peak = mix, episodes, 0

    def take_turn(self, runners: Sequence[TextRunner]) -> None:
        processes = (p for own in self._mix.workers.processes.values() for p in own)
        self.peak = max(self.peak, sum(psutil.Process(p.pid).memory_info().rss for p in processes))
        super().take_turn(runners)


def rollout(mix: Mix, episodes: int) -> tuple[int, float]:
    """Its steps, and the workers' peak GB."""
    runners = []
    for i in range(episodes):
        prompts = Prompts(mix.tasks[mix.name_for(i)], FORMATS["answer"], repeat_format=False)
        runners.append(
            TextRunner(prompts, RewardConfig(), np.random.default_rng([episodes, i]), "train")
        )
    play(runners, player := Measuring(mix, episodes))
    assert not any(runner.crashes for runner in runners)
    return sum(len(runner.episode.turns) for runner in runners), player.peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=["rooms", "+".join(MANISKILL_TASKS)])
    parser.add_argument("--episodes", type=int, default=128)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    for name in args.tasks:
        mix, start = Mix(EnvConfig(name), SimulatorConfig(args.workers)), time.perf_counter()
        rollout(mix, 8 * args.workers)
        ready = time.perf_counter()
        steps, workers = rollout(mix, args.episodes)
        rate, own = steps / (time.perf_counter() - ready), psutil.Process().memory_info().rss / 1e9
        print(
            f"{name}: {rate:.1f} steps a second; {workers:.2f} GB in workers, {own:.2f} GB here; "
            f"the first round took {ready - start:.0f} s"
        )


if __name__ == "__main__":
    main()
