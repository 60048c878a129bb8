"""The online DataModule: each epoch's one batch is a fresh rollout of the present policy."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, cast

from lightning import LightningDataModule

from rwm_lit import ranks
from rwm_lit.config import EnvConfig
from rwm_lit.envs.tasks import make_task
from rwm_lit.episode import Episode, Rollout
from rwm_lit.limits import Episodes, Natural
from rwm_lit.module import Agent
from rwm_lit.rollout.game import Game
from rwm_lit.seeding import Stream, generator


class Rollouts(LightningDataModule):
    def __init__(
        self,
        env: EnvConfig = EnvConfig(),
        episodes: Episodes = 128,
        val_episodes: Episodes = 128,
        seed: Natural = 0,
    ) -> None:
        """Episodes, played as they are needed.

        Args:
            episodes: Training episodes an iteration.
            val_episodes: Distinct unseen levels that each validation plays once.
            seed: Decides the training levels and all sampling.
        """
        super().__init__()
        self.task = make_task(env)
        self.episodes, self.val_episodes, self.seed = episodes, val_episodes, seed

    @cached_property
    def val_levels(self) -> list[str]:
        return self.task.distinct_levels("val", self.val_episodes)

    def train_dataloader(self) -> "_OneRollout":
        return _OneRollout(self)

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch  # records stay on the host; micro-batches are built on the device

    def training_rollout(self) -> Rollout:
        """Episodes are dealt to ranks in the order of the mini-batches, which they share evenly."""
        agent = self._agent
        order = list(chain.from_iterable(agent.mini_batches(self.episodes)))[: self.episodes]
        own = sorted(ranks.share(order))
        played = agent.play([self.game(Stream.TRAINING, i) for i in own])
        parts = ranks.gather(dict(zip(own, played.episodes, strict=True)))
        by_index = ChainMap(*parts)
        return replace(played, episodes=[by_index[i] for i in range(self.episodes)], own=set(own))

    def validation_episodes(self) -> list[Episode]:
        own = ranks.share(list(enumerate(self.val_levels)))
        games = [self.game(Stream.VALIDATION, i, level) for i, level in own]
        return ranks.collect(self._agent.play(games, validation=True).episodes)

    def game(self, stream: Stream, index: int, level: str | None = None) -> Game:
        """Without a level, the game draws one for training."""
        rng = generator(self.seed, stream, self._agent.iteration, index)
        return Game(self._agent.rules, rng, "val" if level else "train", level)

    @property
    def _agent(self) -> Agent:
        assert self.trainer is not None
        return cast(Agent, self.trainer.lightning_module)


class _OneRollout:
    """Lazy, and with a length: without one, Lightning would fetch ahead from a stale policy."""

    def __init__(self, source: Rollouts) -> None:
        self._source = source

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Rollout]:
        yield self._source.training_rollout()
