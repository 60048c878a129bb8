"""Has the agent imagine the actions that it did not take."""

from statistics import fmean

from rwm_lit import ranks
from rwm_lit.callbacks.base import RolloutCallback
from rwm_lit.episode import Rollout, by_task
from rwm_lit.lookahead import imagine
from rwm_lit.module import Agent
from rwm_lit.preferences import faded


class Lookahead(RolloutCallback):
    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        """Each rank holds the pictures of its own episodes, so it imagines for those."""
        if not faded(agent.advantages.lookahead, rollout.episodes):
            return
        indices = range(len(rollout.episodes)) if rollout.own is None else sorted(rollout.own)
        own, actor = {i: rollout.episodes[i] for i in indices}, agent.team.sampler()
        with rollout.stopwatch("lookahead"):
            for name, episodes in by_task(own.values()).items():
                imagine(actor, episodes, rollout.pictures, agent.rulebook[name], agent.plan)
        for part in ranks.gather({i: [t.imagined for t in e.turns] for i, e in own.items()}):
            for i, found in part.items():
                for turn, imagined in zip(rollout.episodes[i].turns, found, strict=True):
                    turn.imagined = imagined

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        imagined = [turn.imagined is not None for turn in rollout.turns()]
        weight = faded(agent.advantages.lookahead, rollout.episodes)
        agent.report({"lookahead/share": fmean(imagined), "lookahead/weight": weight})
