"""An offset that keeps an agent from farming the dense rewards by taking more turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rwm_lit.config import RewardConfig
from rwm_lit.episode import Episode, by_task
from rwm_lit.rewards.base import TEXT_REWARDS, Payments, Reward, Tasks
from rwm_lit.rollout.policy import Policy


@dataclass
class Offset(Reward):
    """Charges each turn the most that the `earlier` rewards and the format could pay."""

    earlier: Sequence[Reward]
    extrinsic: RewardConfig
    by_field: bool
    name = "offset"

    def pay(self, episodes: Sequence[Episode], tasks: Tasks, policy: Policy) -> Payments:
        # Under credit by field, what the text earns never reaches the choice of action.
        ignored = "environment", *(TEXT_REWARDS if self.by_field else ())
        inner, last = {}, {}  # by task: the charge for a turn that others follow, and for the last
        for name, task in tasks.items():
            most = {"format": max(self.extrinsic.format, 0)}
            most |= {reward.name: reward.maximum(task) for reward in self.earlier}
            scr = most.pop("scr", 0)  # which an episode's last turn cannot earn
            last[name] = -sum(x for k, x in most.items() if k not in ignored)
            last[name] -= max(self.extrinsic.step, 0)
            inner[name] = last[name] - scr

        def net(episode: Episode) -> list[float]:
            charges = [inner[episode.task]] * (len(episode.turns) - 1) + [last[episode.task]]
            paid = (sum(x for k, x in t.rewards.items() if k not in ignored) for t in episode.turns)
            return [amount + charge for amount, charge in zip(paid, charges, strict=True)]

        usual = {k: [x for e in own for x in net(e)[:-1]] for k, own in by_task(episodes).items()}
        payments = []
        for episode in episodes:
            name, turns = episode.task, len(episode.turns)
            # A failed episode also pays for its unplayed turns, or a hole would be a way out.
            unplayed = 0 if episode.success else tasks[name].max_turns - turns
            cost = min(fmean(own) for own in (net(episode), usual[name]) if own)
            payments.append([inner[name]] * (turns - 1) + [last[name] + unplayed * cost])
        return payments
