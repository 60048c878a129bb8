"""The episode loop. Models, scripts, chat services and people all play through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from rwm_lit.episode import Episode
from rwm_lit.errors import SimulatorCrash, UserError
from rwm_lit.rollout.runner import TextRunner

MAX_ATTEMPTS = 5


class Player[RunnerT: TextRunner](ABC):
    batch_size = 0  # episodes side by side; by default as many as the task can step at once

    def batches(self, runners: Sequence[RunnerT]) -> Iterator[Sequence[RunnerT]]:
        """The episodes to run side by side. Each holds an environment until it ends."""
        size = self.batch_size or max(1, *(runner.task.threads for runner in runners))
        size = min([size, *(runner.task.config.instances or size for runner in runners)])
        return (runners[start : start + size] for start in range(0, len(runners), size))

    def start(self, runners: Sequence[RunnerT]) -> None:
        for_each(runners, lambda runner: runner.start())

    @abstractmethod
    def take_turn(self, runners: Sequence[RunnerT]) -> None:
        """Reply in each of a batch's unfinished episodes."""


def play[RunnerT: TextRunner](runners: Sequence[RunnerT], player: Player[RunnerT]) -> list[Episode]:
    """Play all episodes to their ends. Those that a simulator's crash ended are played again."""
    pending, attempts = runners, 0
    while pending:
        if (attempts := attempts + 1) > MAX_ATTEMPTS:
            lost = f"{len(pending)} episodes were lost {MAX_ATTEMPTS} times over"
            raise UserError(f"{lost}; {pending[0].crash}")
        for batch in player.batches(pending):
            player.start(batch)
            while unfinished := [runner for runner in batch if not runner.over]:
                player.take_turn(unfinished)
        pending = [runner for runner in pending if runner.crash]
    return [runner.episode for runner in runners]


def for_each[RunnerT: TextRunner](
    runners: Sequence[RunnerT], step: Callable[[RunnerT], object]
) -> None:
    """Call `step` on each runner, concurrently for those in workers. A crash ends its episode."""

    def guarded(runner: RunnerT) -> None:
        try:
            step(runner)
        except SimulatorCrash as crash:
            runner.abandon(crash)

    if len(runners) == 1:
        return guarded(runners[0])
    pool = ThreadPoolExecutor(max([1, *(runner.task.threads for runner in runners)]))
    try:
        remote = [pool.submit(guarded, runner) for runner in runners if runner.task.threads]
        for runner in runners:
            if not runner.task.threads:  # an environment in this process may not be thread-safe
                guarded(runner)
        for future in remote:
            future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
