"""The retrospective scorer: which action explains the change between two beliefs?"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rwm_lit.algo import scr
from rwm_lit.config import ScorerConfig
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rewards.questions import Questions, Transition
from rwm_lit.rollout.batching import Row
from rwm_lit.rollout.context import Context, waves
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Rules
from rwm_lit.rollout.sampler import sample
from rwm_lit.trace.parser import parse_scores
from rwm_lit.trace.scripted import true_scores

PAIRS_A_PASS = 512  # an iteration of the paper's size has at most 384
TOKENS_A_SCORE = 8  # room for a name, a colon, a sign, a digit and a comma
GREEDY = 1e-4  # a temperature


class Scorer:
    def __init__(self, rules: Rules, config: ScorerConfig = ScorerConfig()) -> None:
        self.questions, self._chat = Questions(rules, config), rules.chat
        self._names, self._generated = rules.prompts.task.action_names, config.source == "generated"

    def answer(self, action: int) -> list[int]:
        """What a scorer that is sure of this action says."""
        text = true_scores(action, self._names) if self._generated else self._names[action]
        return self._chat.reply(text)

    def written_scores(self, text: str | None) -> Tensor:
        """[actions], all NaN if the text holds no usable vector."""
        scores = parse_scores(text or "", self._names)
        return torch.tensor(scores or [math.nan] * len(self._names), dtype=torch.float32)

    @torch.no_grad()
    def scores(self, actor: Actor, transitions: Sequence[Transition], plan: Plan) -> Tensor:
        """[transitions, actions], from -5 to 5. Identical questions are asked once."""
        gallery = Gallery(actor, plan.token_budget)
        asked = [self.questions.row(transition, gallery) for transition in transitions]
        keys = [(*row.ids, *row.pictures) for row in asked]
        distinct = dict(zip(keys, asked, strict=True))
        rows, index_of = list(distinct.values()), {key: i for i, key in enumerate(distinct)}
        longest = len(self.questions.opening) + max(len(row.ids) for row in rows)
        scored = []
        with actor.autocast():
            for group in waves(rows, longest, PAIRS_A_PASS, plan):
                context = Context(actor, self.questions.opening, len(group), longest, plan)
                scored.append(self._score(actor, context, group, gallery))
                del context  # before the next one's cache is made
        return torch.cat(scored)[[index_of[key] for key in keys]]

    def _score(
        self, actor: Actor, context: Context, rows: Sequence[Row], gallery: Gallery
    ) -> Tensor:
        images = [gallery.features(row.pictures) for row in rows] if rows[0].pictures else None
        hidden = context.extend([row.ids for row in rows], images)
        if self._generated:
            size = len(rows), TOKENS_A_SCORE * len(self._names)
            uniforms = torch.full(size, 0.5, dtype=torch.float64, device=actor.device)
            replies = sample(actor, self._chat, context, hidden, uniforms, GREEDY)
            return torch.stack([self.written_scores(reply.text) for reply in replies])
        totals = []  # the log-probability of each action's whole name and the end marker
        for name in map(self.answer, range(len(self._names))):
            states = torch.cat([hidden[:, None], context.peek(name[:-1])], dim=1).flatten(0, 1)
            ids = torch.tensor(name, device=actor.device).repeat(len(rows))
            totals.append(actor.score(states, ids, temperature=1.0)[0].view(-1, len(name)).sum(1))
        return scr.scores_from_log_probs(torch.stack(totals, dim=1).cpu())
