"""The retrospective scorer: which action explains the change between two beliefs?"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from rwm_lit.config import ScorerConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.episode import Action
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rewards.questions import Questions, Transition
from rwm_lit.rollout.context import Context, waves
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Rules
from rwm_lit.rollout.sampler import sample_greedily
from rwm_lit.trace.parser import parse_scores
from rwm_lit.trace.prompts import true_retrospection

T = TypeVar("T")

PAIRS_A_PASS = 512  # an iteration of the paper's size has at most 384
TOKENS_A_NUMBER = 8  # room for a name, a colon, a sign, a digit and a comma; or for a coordinate


class Scorer:
    def __init__(self, rules: Rules, config: ScorerConfig = ScorerConfig()) -> None:
        self.questions, self._chat = Questions(rules, config), rules.chat
        self._actions, self._generated = rules.prompts.task.actions, config.source == "generated"
        self._names = self._actions.names if isinstance(self._actions, Moves) else []

    def answer(self, action: Action) -> list[int]:
        """What a scorer that is sure of this action says."""
        if self._generated:
            return self._chat.reply(true_retrospection(action, self._actions))
        return self._chat.reply(self._actions.text(action))

    def written_scores(self, text: str | None) -> Tensor:
        """[actions], all NaN if the text holds no usable vector."""
        scores = parse_scores(text or "", self._names)
        return torch.tensor(scores or [math.nan] * len(self._names), dtype=torch.float32)

    def log_probs(self, actor: Actor, transitions: Sequence[Transition], plan: Plan) -> Tensor:
        """[transitions, actions]: of answering with each action's whole name, and then stopping."""

        def from_logits(context: Context, hidden: Tensor) -> list[Tensor]:
            totals = []
            for name in map(self.answer, range(len(self._names))):
                states = torch.cat([hidden[:, None], context.peek(name[:-1])], dim=1).flatten(0, 1)
                ids = torch.tensor(name, device=actor.device).repeat(len(hidden))
                log_probs = actor.score(states, ids, temperature=1.0)[0]
                totals.append(log_probs.view(-1, len(name)).sum(1))
            return list(torch.stack(totals, dim=1).cpu())

        return torch.stack(self._ask(actor, transitions, plan, from_logits))

    def write(self, actor: Actor, transitions: Sequence[Transition], plan: Plan) -> list[str]:
        """The scorer's most likely answers."""

        def greedily(context: Context, hidden: Tensor) -> list[str]:
            limit = TOKENS_A_NUMBER * (len(self._names) or 6)
            return [r.text for r in sample_greedily(actor, self._chat, context, hidden, limit)]

        return self._ask(actor, transitions, plan, greedily)

    @torch.no_grad()
    def _ask(
        self,
        actor: Actor,
        transitions: Sequence[Transition],
        plan: Plan,
        answer: Callable[[Context, Tensor], list[T]],
    ) -> list[T]:
        """Identical questions are asked once."""
        gallery = Gallery(actor, plan.token_budget)
        asked = [self.questions.row(transition, gallery) for transition in transitions]
        keys = [(*row.ids, *row.pictures) for row in asked]
        distinct = dict(zip(keys, asked, strict=True))
        longest = len(self.questions.opening) + max(len(row.ids) for row in asked)
        answers = []
        with actor.autocast():
            for rows in waves(list(distinct.values()), longest, PAIRS_A_PASS, plan):
                context = Context(actor, self.questions.opening, len(rows), longest, plan)
                images = [gallery.features(r.pictures) for r in rows] if rows[0].pictures else None
                answers += answer(context, context.extend([row.ids for row in rows], images))
                del context  # before the next one's cache is made
        by_key = dict(zip(distinct, answers, strict=True))
        return [by_key[key] for key in keys]
