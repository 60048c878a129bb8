"""RWM-Filter: at inference, sample a reply again when its own prediction does not explain it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rwm_lit.episode import Attribution, Reply
from rwm_lit.inference.engine import Conversations
from rwm_lit.rewards.scr.attribution import Attributor, Case, with_rivals
from rwm_lit.rewards.scr.scorer import Transition
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.rollout.runner import EpisodeRunner


class FilteredPlayer(ModelPlayer):
    """SCR compares the belief with the predicted one, so the environment is never asked early."""

    def __init__(self, threshold: float, max_resamples: int, *args: Any) -> None:
        super().__init__(*args)
        self._threshold, self._max_resamples, self.resamples = threshold, max_resamples, 0

    def sample(
        self, conversations: Conversations, runners: Mapping[int, EpisodeRunner]
    ) -> dict[int, Reply]:
        """For each conversation, the first reply that passes, or else the best."""
        best = super().sample(conversations, runners)
        # A reply that cannot be scored is not rejected, and never replaces one that can.
        margins = dict.fromkeys(best, math.inf) | self._margins(best, runners)
        for _ in range(self._max_resamples):
            if rejected := {row: runners[row] for row in best if margins[row] < self._threshold}:
                replies = super().sample(conversations, rejected)
                self.resamples += len(replies)
                for row, margin in self._margins(replies, runners).items():
                    if margin > margins[row]:
                        best[row], margins[row] = replies[row], margin
        conversations.keep(best)
        return best

    def _margins(
        self, replies: Mapping[int, Reply], runners: Mapping[int, EpisodeRunner]
    ) -> dict[int, float]:
        traces = {row: runners[row].parse(reply) for row, reply in replies.items()}
        cases = {
            row: Case(Transition(trace.belief, trace.prediction), trace.action)
            for row, trace in traces.items()
            if trace.belief and trace.prediction and trace.action is not None
        }
        runner = next(iter(runners.values()))
        asked = with_rivals([*cases.values()], runner.task.actions, np.random.default_rng(0))
        found = zip(cases, Attributor(runner.context).attribute(self.engine, asked), strict=True)
        return {row: a.scr for row, a in found if isinstance(a, Attribution)}
