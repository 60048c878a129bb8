"""The retrospective scorer: which action explains the change between two beliefs?"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rwm_lit.models.networks import Actor
from rwm_lit.rollout.context import Context
from rwm_lit.rollout.game import Rules

BeliefPair = tuple[str, str]

PAIRS_A_PASS = 512  # bounds the cache; an iteration of the paper's size has at most 384


class Scorer:
    """It is given two beliefs and nothing else, so no history, image or answer can reach it."""

    def __init__(self, rules: Rules) -> None:
        self._prompts, self._chat = rules.prompts, rules.chat
        self.opening = self._chat.opening(self._prompts.scorer_opening, image=False)
        self.candidates = [self._chat.reply(name) for name in self._prompts.task.action_names]

    def question(self, pair: BeliefPair) -> list[int]:
        return self._chat.question(self._prompts.scorer(*pair))

    @torch.no_grad()
    def log_probs(self, actor: Actor, pairs: Sequence[BeliefPair], token_budget: int) -> Tensor:
        """The log-probability of each action's whole name and the end marker: [pairs, actions]."""
        distinct = {pair: i for i, pair in enumerate(dict.fromkeys(pairs))}
        questions = [self.question(pair) for pair in distinct]
        with actor.autocast():
            scored = [
                self._score(actor, questions[start : start + PAIRS_A_PASS], token_budget)
                for start in range(0, len(questions), PAIRS_A_PASS)
            ]
        return torch.cat(scored).cpu()[[distinct[pair] for pair in pairs]]

    def _score(self, actor: Actor, questions: list[list[int]], token_budget: int) -> Tensor:
        context = Context(actor, self.opening, len(questions), token_budget)
        asked = context.extend(questions)[:, None]
        totals = []
        for name in self.candidates:
            hidden = torch.cat([asked, context.peek(name[:-1])], dim=1).flatten(0, 1)
            ids = torch.tensor(name, device=actor.device).repeat(len(questions))
            totals.append(actor.score(hidden, ids, temperature=1.0)[0].view(-1, len(name)).sum(1))
        return torch.stack(totals, dim=1)
