"""The interface for sampling and scoring. It hides the KV cache from the rest of the package."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rwm_lit.episode import Prompt, Reply
from rwm_lit.inference.images import ImageCache
from rwm_lit.inference.sampler import sample, sample_greedily
from rwm_lit.inference.session import STEPS_PER_CAPTURE, DecodeSession
from rwm_lit.models.chat import Chat
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.utils.timing import Timer

T = TypeVar("T")

PROMPTS_PER_BATCH = 512  # an iteration of the paper's size scores at most 384

Candidates = Sequence[list[int]]  # replies to one prompt; every prompt has as many
Noise = Callable[[int], NDArray[np.float64]]  # a conversation's uniform numbers, one a token


@dataclass(frozen=True)
class Engine:
    actor: Actor
    chat: Chat
    plan: Plan

    def generate(self, prefix: list[int], prompts: Sequence[Prompt], limit: int) -> list[Reply]:
        """The greedy reply to each prompt, of at most `limit` tokens."""

        def greedily(session: DecodeSession, hidden: Tensor, _: Any) -> list[Reply]:
            return sample_greedily(self.actor, self.chat, limit, session, hidden)

        return self._answer(prefix, prompts, [()] * len(prompts), greedily)

    def score(
        self, prefix: list[int], prompts: Sequence[Prompt], candidates: Sequence[Candidates]
    ) -> Tensor:
        """The log-probability of each prompt's candidate replies: [prompts, candidates]."""

        def totals(
            session: DecodeSession, hidden: Tensor, own: Sequence[Candidates]
        ) -> list[Tensor]:
            columns = []
            for replies in zip(*own, strict=True):
                peeked = zip(hidden[:, None], session.peek([r[:-1] for r in replies]), strict=True)
                states = torch.cat(list(chain.from_iterable(peeked)))
                ids = torch.tensor(list(chain.from_iterable(replies)), device=self.actor.device)
                log_probs = self.actor.score(states, ids, temperature=1.0)[0].cpu()
                columns.append(pad_sequence(log_probs.split(list(map(len, replies))), True).sum(1))
            return list(torch.stack(columns, dim=1))

        return torch.stack(self._answer(prefix, prompts, candidates, totals))

    def image_cache(self) -> ImageCache:
        return ImageCache(self.actor, self.plan.token_budget)

    def batches(self, items: Sequence[T], longest: int, most: int = 0) -> Iterator[Sequence[T]]:
        """Even batches whose KV cache fits if every sequence grows to `longest` tokens."""
        fitting = self.plan.cache_tokens // (longest + STEPS_PER_CAPTURE)
        count = math.ceil(len(items) / max(1, min(most or self.plan.parallel_episodes, fitting)))
        size = math.ceil(len(items) / count) if items else 1
        return (items[start : start + size] for start in range(0, len(items), size))

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.no_grad(), self.actor.autocast():
            yield

    def _answer(
        self,
        prefix: list[int],
        prompts: Sequence[Prompt],
        candidates: Sequence[Candidates],
        answer: Callable[[DecodeSession, Tensor, Sequence[Candidates]], list[T]],
    ) -> list[T]:
        """Identical requests are computed once."""
        requests = list(zip(prompts, candidates, strict=True))
        keys = [(*p.ids, *(x.digest for x in p.images), *map(tuple, own)) for p, own in requests]
        distinct, images, answers = dict(zip(keys, requests, strict=True)), self.image_cache(), []
        longest = len(prefix) + max(len(prompt.ids) for prompt in prompts)
        images.add(picture for prompt in prompts for picture in prompt.images)
        with self.running():
            for batch in self.batches(list(distinct.values()), longest, PROMPTS_PER_BATCH):
                session = DecodeSession(self.actor, prefix, len(batch), longest, self.plan)
                hidden = session.extend([prompt for prompt, _ in batch], images)
                answers += answer(session, hidden, [own for _, own in batch])
                del session  # before the next one's cache is allocated
        by_key = dict(zip(distinct, answers, strict=True))
        return [by_key[key] for key in keys]


class Conversations:
    """Numbered multi-turn conversations, whose KV cache lasts from one turn to the next.

    A conversation that is left out of a turn has ended.
    """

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
        with engine.running():
            self._session = DecodeSession(engine.actor, prefix, count, longest, engine.plan)

    def read(self, prompts: Mapping[int, Prompt]) -> None:
        """Append a prompt to each conversation that goes on."""
        session = self._session
        session.activate(list(prompts))
        ordered = [prompts[row] for row in session.active]
        with self._timer("vision"):
            self._images.add(x for prompt in ordered for x in prompt.images)
        with self._timer("prefill"), self._engine.running():
            self._hidden = session.extend(ordered, self._images)
        self._marks, self._latest = session.marks(), dict[int, Reply]()

    def generate(self, rows: Sequence[int], noise: Noise, temperature: float) -> dict[int, Reply]:
        """Sample a reply to the last prompt. It replaces any earlier reply to that prompt."""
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
        """Go on from these replies, where later ones have replaced them."""
        if stale := [row for row in self._marks if replies[row] is not self._latest[row]]:
            self._session.rewind(stale, self._marks)
            with self._engine.running():
                self._session.replay([replies[row].ids[:-1] for row in self._session.active])

    def branch(self, tokens: Mapping[int, int], limit: int) -> dict[int, Reply]:
        """The greedy continuation after one given token each. The conversations stay unchanged."""
        engine, session, order = self._engine, self._session, self._session.active
        ids = torch.tensor([tokens[row] for row in order], device=engine.actor.device)
        with engine.running():
            hidden = session.step(ids, torch.ones_like(ids, dtype=torch.bool))
            replies = sample_greedily(engine.actor, engine.chat, limit, session, hidden)
        session.rewind(list(tokens), self._marks)
        return dict(zip(order, replies, strict=True))
