"""The packed path's engine: our own KV cache, under which no token is computed twice."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rwm_lit.episode import Prompt, Reply
from rwm_lit.inference.engine import Candidates, Conversations, Engine, Noise
from rwm_lit.inference.images import ImageCache
from rwm_lit.inference.sampler import sample, sample_greedily
from rwm_lit.inference.session import DecodeSession, Marks
from rwm_lit.utils.timing import Timer


class PackedEngine(Engine):
    def conversations(
        self, prefix: list[int], count: int, longest: int, images: ImageCache, timer: Timer
    ) -> Conversations:
        return PackedConversations(self, prefix, count, longest, images, timer)

    def _generate(
        self, prefix: list[int], prompts: Sequence[Prompt], images: ImageCache, limit: int
    ) -> list[Reply]:
        return sample_greedily(self.actor, self.chat, limit, *self._read(prefix, prompts, images))

    def _score(
        self,
        prefix: list[int],
        prompts: Sequence[Prompt],
        images: ImageCache,
        candidates: Sequence[Candidates],
    ) -> Tensor:
        (session, hidden), columns = self._read(prefix, prompts, images), []
        for replies in zip(*candidates, strict=True):
            peeked = zip(hidden[:, None], session.peek([r[:-1] for r in replies]), strict=True)
            states = torch.cat(list(chain.from_iterable(peeked)))
            ids = torch.tensor(list(chain.from_iterable(replies)), device=self.actor.device)
            log_probs = self.actor.score(states, ids, temperature=1.0)[0].cpu()
            columns.append(pad_sequence(log_probs.split(list(map(len, replies))), True).sum(1))
        return torch.stack(columns, dim=1)

    def _read(
        self, prefix: list[int], prompts: Sequence[Prompt], images: ImageCache
    ) -> tuple[DecodeSession, Tensor]:
        longest = len(prefix) + max(len(prompt.ids) for prompt in prompts)
        session = DecodeSession(self.actor, prefix, len(prompts), longest, self.plan)
        return session, session.extend(prompts, images)


class PackedConversations(Conversations):
    """Their KV cache lasts from one turn to the next."""

    def __init__(
        self,
        engine: Engine,
        prefix: list[int],
        count: int,
        longest: int,
        images: ImageCache,
        timer: Timer,
    ) -> None:
        self._engine, self._images, self._timer = engine, images, timer
        self._marks: Marks = {}
        with engine.running():
            self._session = DecodeSession(engine.actor, prefix, count, longest, engine.plan)

    def read(self, prompts: Mapping[int, Prompt]) -> None:
        session = self._session
        session.activate(list(prompts))
        ordered = [prompts[row] for row in session.active]
        with self._timer("vision"):
            self._images.add(x for prompt in ordered for x in prompt.images)
        with self._timer("prefill"), self._engine.running():
            self._hidden = (session.extend if self._marks else session.open_with)(
                ordered, self._images
            )
        self._marks, self._latest = session.marks(), dict[int, Reply]()

    def generate(self, rows: Sequence[int], noise: Noise, temperature: float) -> dict[int, Reply]:
        engine, session = self._engine, self._session
        session.rewind(rows, self._marks)
        order, place = session.active, {row: i for i, row in enumerate(self._marks)}
        with self._timer("decode"), engine.running():
            uniforms = torch.from_numpy(np.stack(list(map(noise, order)))).to(engine.actor.device)
            hidden = self._hidden[[place[row] for row in order]]
            replies = sample(engine.actor, engine.chat, session, hidden, uniforms, temperature)
        self._latest |= zip(order, replies, strict=True)
        return {row: self._latest[row] for row in order}

    def keep(self, replies: Mapping[int, Reply]) -> None:
        if stale := [row for row in self._marks if replies[row] is not self._latest[row]]:
            self._session.rewind(stale, self._marks)
            with self._engine.running():
                self._session.replay([replies[row].ids[:-1] for row in self._session.active])

    def branch(self, tokens: Mapping[int, int], limit: int) -> dict[int, Reply]:
        engine, session, order = self._engine, self._session, self._session.active
        ids = torch.tensor([tokens[row] for row in order], device=engine.actor.device)
        with engine.running():
            hidden = session.step(ids, torch.ones_like(ids, dtype=torch.bool))
            replies = sample_greedily(engine.actor, engine.chat, limit, session, hidden)
        session.rewind(list(tokens), self._marks)
        return dict(zip(order, replies, strict=True))
