"""The interface for sampling and scoring. The packed and the general path implement it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rwm_lit.episode import Prompt, Reply
from rwm_lit.inference.images import ImageCache
from rwm_lit.inference.session import SPAN_STEP
from rwm_lit.models.chat import Chat
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.utils.out_of_memory import retrying
from rwm_lit.utils.timing import Timer

PROMPTS_PER_BATCH = 512  # an iteration of the paper's size scores at most 384

Candidates = Sequence[list[int]]  # replies to one prompt; every prompt has as many
Noise = Callable[[int], NDArray[np.float64]]  # a conversation's uniform numbers, one a token


@dataclass(frozen=True)
class Engine(ABC):
    actor: Actor
    chat: Chat
    plan: Plan

    def generate(self, prefix: list[int], prompts: Sequence[Prompt], limit: int) -> list[Reply]:
        """The greedy reply to each prompt, of at most `limit` tokens."""
        return self._answer(
            prefix,
            prompts,
            [()] * len(prompts),
            lambda batch, images, _: self._generate(prefix, batch, images, limit),
        )

    def score(
        self, prefix: list[int], prompts: Sequence[Prompt], candidates: Sequence[Candidates]
    ) -> Tensor:
        """The log-probability of each prompt's candidate replies: [prompts, candidates]."""
        return torch.stack(self._answer(prefix, prompts, candidates, partial(self._score, prefix)))

    @abstractmethod
    def conversations(
        self, prefix: list[int], count: int, longest: int, images: ImageCache, timer: Timer
    ) -> Conversations:
        """So many new conversations, none of which will outgrow `longest` tokens."""

    def image_cache(self) -> ImageCache:
        return ImageCache(self.actor, self.plan.sampling_budget)

    def batches[T](self, items: Sequence[T], longest: int, most: int = 0) -> Iterator[Sequence[T]]:
        """Even batches whose KV cache fits if every sequence grows to `longest` tokens."""
        fitting = self.plan.cache_tokens // (longest + SPAN_STEP)
        rows = min(most or self.plan.parallel_episodes, fitting, len(items))
        count = math.ceil(len(items) / max(1, rows >> self.plan.sampling_cuts))
        size = math.ceil(len(items) / count) if items else 1
        return (items[start : start + size] for start in range(0, len(items), size))

    def fitting[T](self, work: Callable[[], T]) -> T:
        """Do work that samples or scores, and do it again in smaller batches if it does not fit."""

        def shrink() -> bool:
            self.actor.workspace = None
            return self.plan.shrink_sampling()

        return retrying(work, shrink)

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.no_grad(), self.actor.autocast():
            yield

    @abstractmethod
    def _generate(
        self, prefix: list[int], prompts: Sequence[Prompt], images: ImageCache, limit: int
    ) -> list[Reply]: ...

    @abstractmethod
    def _score(
        self,
        prefix: list[int],
        prompts: Sequence[Prompt],
        images: ImageCache,
        candidates: Sequence[Candidates],
    ) -> Tensor: ...

    def _answer[T](
        self,
        prefix: list[int],
        prompts: Sequence[Prompt],
        candidates: Sequence[Candidates],
        answer: Callable[[Sequence[Prompt], ImageCache, Sequence[Candidates]], Iterable[T]],
    ) -> list[T]:
        """Identical requests are computed once."""
        requests = list(zip(prompts, candidates, strict=True))
        keys = [(*p.key, *map(tuple, own)) for p, own in requests]
        distinct = dict(zip(keys, requests, strict=True))
        longest = len(prefix) + max(len(prompt.ids) for prompt in prompts)

        def answer_all() -> list[T]:
            images, answers = self.image_cache(), list[T]()
            images.add(picture for prompt in prompts for picture in prompt.images)
            for batch in self.batches(list(distinct.values()), longest, PROMPTS_PER_BATCH):
                answers += answer([prompt for prompt, _ in batch], images, [x for _, x in batch])
            return answers

        with self.running():
            by_key = dict(zip(distinct, self.fitting(answer_all), strict=True))
        return [by_key[key] for key in keys]


class Conversations(ABC):
    """Numbered multi-turn conversations. One that is left out of a turn has ended."""

    @abstractmethod
    def read(self, prompts: Mapping[int, Prompt]) -> None:
        """Append a prompt to each conversation that goes on.

        It starts with the last token of the reply before it, which was sampled but not yet read.
        """

    @abstractmethod
    def generate(self, rows: Sequence[int], noise: Noise, temperature: float) -> dict[int, Reply]:
        """Sample a reply to the last prompt. It replaces any earlier reply to that prompt."""

    @abstractmethod
    def keep(self, replies: Mapping[int, Reply]) -> None:
        """Go on from these replies, where later ones have replaced them."""

    @abstractmethod
    def branch(self, tokens: Mapping[int, int], limit: int) -> dict[int, Reply]:
        """The greedy continuation after one given token each. The conversations stay unchanged."""
