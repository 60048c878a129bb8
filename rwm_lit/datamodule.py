"""The online DataModule: each epoch's one batch is a fresh rollout of the present policy."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

from lightning import LightningDataModule

from rwm_lit.config import EnvConfig, Episodes, Natural
from rwm_lit.envs.board import Board
from rwm_lit.envs.grid import Split
from rwm_lit.envs.tasks import make_task
from rwm_lit.episode import Rollout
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
    def val_levels(self) -> list[Board]:
        return self.task.distinct_levels("val", self.val_episodes)

    def train_dataloader(self) -> "_OneRollout":
        return _OneRollout(self)

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch  # records stay on the host; micro-batches are built on the device

    def training_rollout(self) -> Rollout:
        return self._agent.play(self._games(Stream.TRAINING, "train", [None] * self.episodes))

    def validation_rollouts(self) -> Iterator[Rollout]:
        """In batches of the training size, so that more levels need no larger cache."""
        games = self._games(Stream.VALIDATION, "val", [board.text for board in self.val_levels])
        for start in range(0, len(games), self.episodes):
            yield self._agent.play(games[start : start + self.episodes], validation=True)

    def _games(self, stream: Stream, split: Split, levels: Sequence[str | None]) -> list[Game]:
        """A game on each level. For None, the game draws its own."""
        agent = self._agent
        return [
            Game(agent.rules, generator(self.seed, stream, agent.iteration, i), split, level)
            for i, level in enumerate(levels)
        ]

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
