"""The general path's engine: transformers' own `generate`, cache and forward pass.

Each turn reads its conversation anew, since not every model's cache can be rewound.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from rwm_lit.episode import Prompt, Reply
from rwm_lit.inference.engine import Candidates, Conversations, Engine, Noise
from rwm_lit.inference.images import ImageCache
from rwm_lit.inference.sampler import choose, replies_from
from rwm_lit.models.networks import Actor, PaddedInputs
from rwm_lit.utils.chunks import token_chunks
from rwm_lit.utils.timing import Timer


class GeneralEngine(Engine):
    def conversations(
        self, prefix: list[int], count: int, longest: int, images: ImageCache, timer: Timer
    ) -> Conversations:
        return GeneralConversations(
            self, dict.fromkeys(range(count), Prompt(prefix)), images, timer
        )

    def sample(
        self, rows: Sequence[Prompt], images: ImageCache, uniforms: Tensor, temperature: float
    ) -> list[Reply]:
        """A reply to each whole context. `uniforms` is [rows, most tokens]."""
        actor, end = self.actor, self.chat.end_id
        actor.family.check_length(max(len(row.ids) for row in rows))
        frames = [images.scaled(picture) for row in rows for picture in row.images]
        drawing = _Drawing(actor, uniforms.to(actor.device), temperature)
        # The model's own settings, such as a repetition penalty, would fill in what ours leave out.
        actor.model.generation_config = GenerationConfig(
            max_new_tokens=uniforms.shape[1], eos_token_id=end, pad_token_id=end, use_cache=True
        )
        with self.running():
            actor.model.generate(
                **actor.stock_inputs(rows, frames, left=True),
                logits_processor=LogitsProcessorList([drawing]),
                synced_gpus=False,
            )
        ids, log_probs = (torch.stack(x, dim=1) for x in zip(*drawing.steps, strict=True))
        return replies_from(self.chat, ids, log_probs)

    def _generate(
        self, prefix: list[int], prompts: Sequence[Prompt], images: ImageCache, limit: int
    ) -> list[Reply]:
        rows = [Prompt(prefix + prompt.ids, prompt.images) for prompt in prompts]
        return self.sample(rows, images, torch.empty(len(rows), limit), temperature=0)

    def _score(
        self,
        prefix: list[int],
        prompts: Sequence[Prompt],
        images: ImageCache,
        candidates: Sequence[Candidates],
    ) -> Tensor:
        asked = [(p, reply) for p, own in zip(prompts, candidates, strict=True) for reply in own]
        rows = [Prompt(prefix + prompt.ids + reply, prompt.images) for prompt, reply in asked]
        actor, totals = self.actor, []
        for chunk in token_chunks([len(row.ids) for row in rows], self.plan.sampling_budget):
            frames = [images.scaled(picture) for row in rows[chunk] for picture in row.images]
            hidden = PaddedInputs(actor.stock_inputs(rows[chunk], frames)).hidden(actor)
            by_row = zip(hidden.chunk(len(rows[chunk])), rows[chunk], asked[chunk], strict=True)
            for states, row, (_, reply) in by_row:
                before = states[len(row.ids) - len(reply) - 1 : len(row.ids) - 1]
                ids = torch.tensor(reply, device=actor.device)
                totals.append(actor.score(before, ids, temperature=1.0)[0].sum())
        return torch.stack(totals).view(len(prompts), -1).cpu()


@dataclass
class GeneralConversations(Conversations):
    engine: GeneralEngine
    contexts: dict[int, Prompt]  # up to the end of the last prompt
    images: ImageCache
    timer: Timer
    replies: dict[int, Reply] = field(default_factory=dict)  # to that prompt

    def read(self, prompts: Mapping[int, Prompt]) -> None:
        with self.timer("vision"):
            self.images.add(x for prompt in prompts.values() for x in prompt.images)
        for row, new in prompts.items():
            old, said = self.contexts[row], self.replies[row].ids[:-1] if self.replies else []
            self.contexts[row] = Prompt(old.ids + said + new.ids, [*old.images, *new.images])
        self.replies = {}

    def generate(self, rows: Sequence[int], noise: Noise, temperature: float) -> dict[int, Reply]:
        contexts = [self.contexts[row] for row in rows]
        with self.timer("decode"):
            uniforms = torch.from_numpy(np.stack(list(map(noise, rows))))
            sampled = self.engine.sample(contexts, self.images, uniforms, temperature)
        self.keep(replies := dict(zip(rows, sampled, strict=True)))
        return replies

    def keep(self, replies: Mapping[int, Reply]) -> None:
        self.replies |= replies

    def branch(self, tokens: Mapping[int, int], limit: int) -> dict[int, Reply]:
        rows = [
            self.contexts[k]._replace(ids=[*self.contexts[k].ids, x]) for k, x in tokens.items()
        ]
        replies = self.engine.sample(
            rows, self.images, torch.empty(len(rows), limit), temperature=0
        )
        return dict(zip(tokens, replies, strict=True))


class _Drawing(LogitsProcessor):
    """Draws each token as the packed path does, and leaves `generate` no other choice."""

    def __init__(self, actor: Actor, uniforms: Tensor, temperature: float) -> None:
        self._actor, self._uniforms, self._temperature = actor, uniforms, temperature
        self.steps: list[tuple[Tensor, Tensor]] = []  # ids, and their log-probabilities

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        drawn = choose(self._actor, scores, self._uniforms[:, len(self.steps)], self._temperature)
        self.steps.append(drawn)
        return torch.zeros_like(scores).scatter_(1, drawn[0][:, None], 1.0)
