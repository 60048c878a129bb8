"""A policy: its model, prompts and tokenizer, first without weights and then with them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rwm_lit.config import BackboneConfig
from rwm_lit.inference.engine import Engine
from rwm_lit.inference.general import GeneralEngine
from rwm_lit.inference.packed import PackedEngine
from rwm_lit.models.chat import Chat
from rwm_lit.models.conventions import Conventions
from rwm_lit.models.family import Family
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.models.sources import source_of
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.rollout.verification import verify_against_stock
from rwm_lit.utils.seeding import Stream, generator


@dataclass
class PolicySpec:
    """What is known about a policy before its weights load."""

    conventions: Conventions
    family: Family
    chat: Chat
    contexts: dict[str, TaskContext]  # by task
    plan: Plan
    max_reply_tokens: int  # in training

    def verify(self, actor: Actor, backbone: BackboneConfig) -> None:
        """Check a pretrained model, on its device, against transformers' own computation."""
        if not (source := source_of(backbone)).from_scratch:
            with source.refusing():
                verify_against_stock(self.with_actor(actor, 0, 0).engine)

    def with_actor(self, actor: Actor, seed: int, iteration: int) -> Policy:
        engine = PackedEngine if self.family.packed else GeneralEngine
        return Policy(engine(actor, self.chat, self.plan), self.contexts, seed, iteration)


@dataclass(frozen=True)
class Policy:
    """A policy that can be sampled from, as it stands at one iteration."""

    engine: Engine
    contexts: Mapping[str, TaskContext]
    seed: int
    iteration: int

    def rng(self, stream: Stream, episode: int) -> np.random.Generator:
        return generator(self.seed, stream, self.iteration, episode)
