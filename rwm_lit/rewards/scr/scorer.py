"""The retrospective scorer: the policy, asked which action explains a change of belief."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from torch import Tensor

from rwm_lit.config import ScorerConfig
from rwm_lit.episode import Action, Prompt, Turn
from rwm_lit.inference.engine import Engine
from rwm_lit.rollout.batching import TokenSequence
from rwm_lit.rollout.runner import TaskContext

TOKENS_PER_NUMBER = 8  # room for a name, a colon, a sign, a digit and a comma; or for a coordinate
MASK = "???"
# Up to the next tag, so that a field that was never closed is hidden too.
GIVEAWAYS = re.compile(r"(<(?:reasoning|answer)>)[^<]*")


@dataclass(frozen=True)
class Transition:
    """Two beliefs. Unless an ablation adds history, nothing else can reach the scorer."""

    before: str
    after: str
    history: tuple[Turn, ...] = ()
    masked: tuple[bool, ...] = ()  # for each turn of the history
    candidates: tuple[Action, ...] = ()  # the answers to score, where actions are not listed

    @property
    def unchanged(self) -> bool:
        return self.before == self.after


class Scorer:
    def __init__(self, context: TaskContext, config: ScorerConfig = ScorerConfig()) -> None:
        self._prompts, self._chat, self.config = context.prompts, context.chat, config
        self.actions, self._system = (
            self._prompts.task.actions,
            self._prompts.scorer_system(config.source),
        )
        self.prefix, self._context = context.prefix_ids, context
        if config.history == "agnostic":
            self.prefix = self._chat.prefix(self._system, image=False)

    def log_probs(self, engine: Engine, transitions: Sequence[Transition]) -> Tensor:
        """The log-probability of answering with each candidate: [transitions, candidates]."""
        answer, listed = cache(self.answer), range(len(self.actions.names))
        candidates = [list(map(answer, own.candidates or listed)) for own in transitions]
        return engine.score(self.prefix, list(map(self.prompt, transitions)), candidates)

    def write(self, engine: Engine, transitions: Sequence[Transition]) -> list[str]:
        """The scorer's most likely answers."""
        limit = TOKENS_PER_NUMBER * (len(self.actions.names) or 6)
        replies = engine.generate(self.prefix, list(map(self.prompt, transitions)), limit)
        return [reply.text for reply in replies]

    def example(self, transition: Transition, action: Action) -> TokenSequence:
        """A training sequence in which the scorer names this action."""
        return TokenSequence(self.prefix).append(self.prompt(transition), self.answer(action))

    def answer(self, action: Action) -> list[int]:
        """The reply of a scorer that is sure of this action."""
        generated = self.config.source == "generated"
        return self._chat.reply(
            (self.actions.retrospection if generated else self.actions.text)(action)
        )

    def with_history(
        self, transition: Transition, turns: Sequence[Turn], rng: np.random.Generator
    ) -> Transition:
        """Add what the config lets the scorer see. The last of `turns` took the action."""
        if self.config.history == "agnostic":
            return transition
        turns = turns[-(self._prompts.window or len(turns)) :]
        chance = self.config.dropout if self.config.history == "dropout" else 0
        masked = (rng.random(len(turns)) < chance).tolist()
        return replace(transition, history=tuple(turns), masked=tuple(masked))

    def prompt(self, transition: Transition) -> Prompt:
        """The tokens from the prefix to the start of the scorer's answer."""
        ids, reply, chat = [], None, self._chat
        for turn, masked in zip(transition.history, transition.masked, strict=True):
            seen = turn.observation
            ids += (
                chat.turn(seen.text, reply, seen.images)
                if reply
                else self._context.prompt_ids(seen, None, False)
            )
            reply = (
                chat.reply(GIVEAWAYS.sub(rf"\1{MASK}", turn.reply.text))
                if masked
                else turn.reply.ids
            )
            ids += reply
        beliefs = self._prompts.scorer(transition.before, transition.after, self.config.source)
        ids += chat.turn(
            f"{self._system}\n{beliefs}" if reply else beliefs, reply, (), self._system
        )
        return Prompt(ids, [x for turn in transition.history for x in turn.observation.images])
