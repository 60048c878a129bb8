"""The interface that every dense reward implements."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rwm_lit.envs.task import Task
from rwm_lit.episode import Episode, Turn
from rwm_lit.errors import UserError
from rwm_lit.rollout.batching import Rollout
from rwm_lit.rollout.policy import Policy
from rwm_lit.utils import distributed

TEXT_REWARDS = "format", "judge"  # these pay for what a reply says, and not for its action

Tasks = Mapping[str, Task]  # by name
Payments = Sequence[Sequence[float]]  # for each episode, a number for each turn


class Reward:
    """Pays each turn of an episode. Override `__call__`, or `pay` to see a whole rollout."""

    name: str  # its key in `Turn.rewards`, and in the logged `reward/NAME`
    metrics: Mapping[str, float] = {}  # about the latest rollout; logged as `NAME/KEY`
    failure: UserError | None = None  # set this to stop the run once it has saved

    def __call__(self, episode: Episode) -> Sequence[float]:
        """One number for each of the episode's turns."""
        raise NotImplementedError

    def pay(self, episodes: Sequence[Episode], tasks: Tasks, policy: Policy) -> Payments | None:
        """The numbers for all episodes, or None from a reward that only measures."""
        return list(map(self, episodes))

    def connect(self, tasks: Tasks) -> None:
        """Reach any outside service before training, so that a wrong setting fails early."""

    def maximum(self, task: Task) -> float:
        """The largest reward that a turn can get."""
        return 0.0


def apply_rewards(
    rewards: Iterable[Reward], rollout: Rollout, tasks: Tasks, policy: Policy
) -> None:
    """Add each reward to every turn, in order. A reward sees what the earlier ones paid."""
    for reward in rewards:
        with distributed.failing_together(), rollout.timer(reward.name):
            _apply(reward, rollout.episodes, tasks, policy)


def _apply(reward: Reward, episodes: Sequence[Episode], tasks: Tasks, policy: Policy) -> None:
    try:
        if (payments := reward.pay(episodes, tasks, policy)) is None:
            return
        payments = list(payments)
    except UserError:
        raise
    except Exception as error:
        if type(reward).__module__.startswith("rwm_lit."):
            raise
        raise UserError(f"the {reward.name} reward raised {error!r}") from error
    if len(payments) != len(episodes):
        raise UserError(
            f"the {reward.name} reward paid {len(payments)} episodes, of {len(episodes)}"
        )
    for episode, amounts in zip(episodes, payments, strict=True):
        _record(reward.name, amounts, episode.turns)


def _record(name: str, amounts: Any, turns: Sequence[Turn]) -> None:
    try:
        for turn, amount in zip(turns, amounts, strict=True):
            turn.rewards[name] = float(amount)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"the {name} reward must give one number for each turn, and gave "
            f"{reprlib.repr(amounts)} for {len(turns)} turns"
        ) from error


def check_finite(turns: Iterable[Turn]) -> None:
    for turn in turns:
        for name, amount in turn.rewards.items():
            if not math.isfinite(amount):
                raise UserError(f"the {name} reward is {amount}; it must be a finite number")
