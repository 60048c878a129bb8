"""Shaping that cannot be farmed."""

from collections.abc import Sequence
from statistics import fmean

from rwm_lit.callbacks.base import RolloutCallback
from rwm_lit.callbacks.judge import Judge
from rwm_lit.callbacks.scr import SelfConsistency
from rwm_lit.credit import TEXT_REWARDS
from rwm_lit.episode import Rollout, Turn, by_task
from rwm_lit.module import Agent


class Offset(RolloutCallback):
    """Makes a flawless turn pay only the step cost, and any other less. It follows the others."""

    def __init__(self, scr: SelfConsistency, judge: Judge) -> None:
        self._scr, self._judge = scr, judge

    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        pay, by_field = agent.rewards, agent.advantages.by_field
        unseen = "environment", *(TEXT_REWARDS if by_field else ())
        for name, episodes in by_task(rollout.episodes).items():
            rules = agent.rulebook[name]
            task, most_scr = rules.prompts.task, self._scr.most(rules)
            # Under credit by field, what the text earns never reaches the choice.
            for_text = 0 if by_field else max(pay.format, 0) + self._judge.most(task)
            most = for_text + max(pay.step, 0)
            earlier = [turn for episode in episodes for turn in episode.turns[:-1]]
            for turn in earlier:
                turn.rewards["offset"] = -most - most_scr
            for episode in episodes:
                last = episode.turns[-1]
                last.rewards["offset"] = -most  # it can earn no SCR
                # Or else jumping into a hole would save what the other turns cost.
                if not episode.success and (unplayed := task.max_turns - len(episode.turns)):
                    cost = min(_mean_cost(own, unseen) for own in (episode.turns, earlier) if own)
                    last.rewards["offset"] += unplayed * cost


def _mean_cost(turns: Sequence[Turn], unseen: Sequence[str]) -> float:
    return fmean(sum(x for k, x in turn.rewards.items() if k not in unseen) for turn in turns)
