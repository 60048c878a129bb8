"""What the retrospective scorer is shown of a transition."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rwm_lit.config import ScorerConfig
from rwm_lit.episode import Turn
from rwm_lit.rollout.batching import Row
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Rules

MASK = "???"
# To the next tag, so that a field that was never closed is hidden too.
GIVEAWAYS = re.compile(r"(<(?:reasoning|answer)>)[^<]*")


@dataclass(frozen=True)
class Transition:
    """Two beliefs. Unless an ablation adds history, nothing else can reach the scorer."""

    before: str
    after: str
    history: tuple[Turn, ...] = ()
    masked: tuple[bool, ...] = ()  # for each turn of the history

    @property
    def unchanged(self) -> bool:
        return self.before == self.after


class Questions:
    def __init__(self, rules: Rules, config: ScorerConfig) -> None:
        self._prompts, self._chat, self.config = rules.prompts, rules.chat, config
        self._request = self._prompts.scorer_opening(config.source)
        if config.history == "agnostic":
            self.opening = self._chat.opening(self._request, image=False)
        else:
            self.opening = rules.opening_ids

    def with_history(
        self, transition: Transition, turns: Sequence[Turn], rng: np.random.Generator
    ) -> Transition:
        """`turns` end with the one whose action is to be named."""
        if self.config.history == "agnostic":
            return transition
        turns = turns[-(self._prompts.window or len(turns)) :]
        chance = self.config.dropout if self.config.history == "dropout" else 0
        masked = (rng.random(len(turns)) < chance).tolist()
        return replace(transition, history=tuple(turns), masked=tuple(masked))

    def row(self, transition: Transition, gallery: Gallery | None = None) -> Row:
        """The tokens from the opening to the start of the scorer's answer."""
        row, reply, chat = Row(self.opening), None, self._chat
        for turn, masked in zip(transition.history, transition.masked, strict=True):
            row.ids += chat.turn(turn.observation.text, reply)
            reply = turn.reply.ids
            if masked:
                reply = chat.reply(GIVEAWAYS.sub(rf"\1{MASK}", turn.reply.text))
            row.ids += reply
            assert gallery
            row.pictures.append(gallery.add(turn.observation.image))
        beliefs = self._prompts.scorer(transition.before, transition.after, self.config.source)
        row.ids += chat.question(f"{self._request}\n{beliefs}" if reply else beliefs, reply)
        return row
