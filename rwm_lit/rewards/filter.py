"""RWM-Filter: at inference, draw a reply again when its own prediction does not explain it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from rwm_lit.episode import Attribution, Reply
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rewards.questions import Transition
from rwm_lit.rewards.retrospection import Case, Retrospection
from rwm_lit.rollout.context import Context
from rwm_lit.rollout.game import Game
from rwm_lit.rollout.play import Writer


@dataclass
class Filter:
    """The next belief is the predicted one: the environment is never asked before acting."""

    actor: Actor
    plan: Plan
    threshold: float
    max_resamples: int
    resamples: int = 0  # so far

    def __call__(
        self, write: Writer, context: Context, hidden: Tensor, games: Sequence[Game]
    ) -> list[Reply]:
        """A reply for each active row: the first that passes, or else the best."""
        rows, marks = context.active, context.marks()
        place = {row: i for i, row in enumerate(rows)}
        best = write(hidden, games)
        # A reply that cannot be scored is not rejected, and never replaces one that can.
        margins, latest = self._margins(best, games, unscored=math.inf), list(best)
        for _ in range(self.max_resamples):
            if not (rejected := [row for row in rows if margins[place[row]] < self.threshold]):
                break
            context.rewind(rejected, marks)
            again = [place[row] for row in context.active]
            retrying = [games[i] for i in again]
            replies = write(hidden[again], retrying)
            self.resamples += len(replies)
            scored = self._margins(replies, retrying, unscored=-math.inf)
            for i, reply, margin in zip(again, replies, scored, strict=True):
                latest[i] = reply
                if margin > margins[i]:
                    best[i], margins[i] = reply, margin
        if outdated := [row for row in rows if latest[place[row]] is not best[place[row]]]:
            context.rewind(outdated, marks)
            context.replay([best[place[row]].ids[:-1] for row in context.active])
        return best

    def _margins(self, replies: list[Reply], games: Sequence[Game], unscored: float) -> list[float]:
        traces = [game.parse(reply) for game, reply in zip(games, replies, strict=True)]
        cases = {
            i: Case(Transition(trace.belief, trace.prediction), trace.action)
            for i, trace in enumerate(traces)
            if trace.belief and trace.prediction and trace.action is not None
        }
        found = Retrospection(games[0].rules).attribute(self.actor, [*cases.values()], self.plan)
        scored = {i: a.scr for i, a in zip(cases, found, strict=True) if isinstance(a, Attribution)}
        return [scored.get(i, unscored) for i in range(len(replies))]
