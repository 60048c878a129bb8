"""Shaping that cannot be farmed."""

from statistics import fmean

from rwm_lit.callbacks.base import RolloutCallback
from rwm_lit.callbacks.judge import Judge
from rwm_lit.callbacks.scr import SelfConsistency
from rwm_lit.episode import Rollout, by_task
from rwm_lit.module import Agent


class Offset(RolloutCallback):
    """Makes a flawless turn pay only the step cost, and any other less. It follows the others."""

    def __init__(self, scr: SelfConsistency, judge: Judge) -> None:
        self._scr, self._judge = scr, judge

    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        pay = agent.rewards
        for name, episodes in by_task(rollout.episodes).items():
            rules = agent.rulebook[name]
            task, most_scr = rules.prompts.task, self._scr.most(rules)
            most = max(pay.format, 0) + max(pay.step, 0) + self._judge.most(task)
            for episode in episodes:
                *earlier, last = turns = episode.turns
                for turn in earlier:
                    turn.rewards["offset"] = -most - most_scr
                last.rewards["offset"] = -most  # it can earn no SCR
                if not episode.success:  # or jumping into a hole would save the other turns' costs
                    cost = fmean(
                        sum(x for k, x in turn.rewards.items() if k != "environment")
                        for turn in turns
                    )
                    last.rewards["offset"] += cost * (task.max_turns - len(turns))
