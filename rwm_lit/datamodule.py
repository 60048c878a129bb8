"""The online DataModule: each epoch's one batch is a fresh rollout of the present policy."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, cast

from lightning import LightningDataModule

from rwm_lit import ranks
from rwm_lit.config import EnvConfig, SimulatorConfig
from rwm_lit.envs.mix import Level, Mix
from rwm_lit.episode import Episode, Rollout
from rwm_lit.errors import UserError
from rwm_lit.limits import Episodes, Natural, Share
from rwm_lit.module import Agent
from rwm_lit.rollout.game import Game
from rwm_lit.seeding import Stream, generator, level_seed

RETRIES_A_LEVEL = 4  # in one iteration, at most


class Rollouts(LightningDataModule):
    def __init__(
        self,
        env: EnvConfig = EnvConfig(),
        episodes: Episodes = 128,
        val_episodes: Episodes = 128,
        group_size: Episodes = 1,
        retry_share: Share = 0.0,
        simulators: SimulatorConfig = SimulatorConfig(),
        seed: Natural = 0,
    ) -> None:
        """Episodes, played as they are needed.

        Args:
            episodes: Training episodes an iteration.
            val_episodes: Distinct unseen levels that each validation plays once.
            group_size: Training episodes that play the same level.
            retry_share: Up to this share of the episodes replay levels that were just failed.
            seed: Decides the training levels and all sampling.
        """
        super().__init__()
        if episodes % group_size:
            raise UserError(
                f"data.episodes is {episodes}, which is no multiple of data.group_size {group_size}"
            )
        self.group_size, self.mix = group_size, Mix(env, simulators)
        self.episodes, self.val_episodes, self.seed = episodes, val_episodes, seed
        self._retry_share, self._failed = retry_share, list[Level]()

    @cached_property
    def val_levels(self) -> list[Level]:
        return self.mix.distinct_levels("val", self.val_episodes)

    def train_dataloader(self) -> "_OneRollout":
        return _OneRollout(self)

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch  # records stay on the host; micro-batches are built on the device

    def training_rollout(self) -> Rollout:
        """Episodes are dealt to ranks in the order of the mini-batches, which they share evenly."""
        agent, retries = self._agent, self._retries()
        order = list(chain.from_iterable(agent.mini_batches(self.episodes)))[: self.episodes]
        own = sorted(ranks.share(order))
        played = agent.play([self.game(Stream.TRAINING, i, retries.get(i)) for i in own])
        by_index = ChainMap(*ranks.gather(dict(zip(own, played.episodes, strict=True))))
        episodes = [replace(by_index[i], retry=i in retries) for i in range(self.episodes)]
        if self._retry_share:
            failed = (Level(e.task, e.level) for e in episodes if not e.success)
            self._failed = list(dict.fromkeys(failed))
        return replace(played, episodes=episodes, own=set(own))

    def validation_episodes(self) -> list[Episode]:
        own = ranks.share(list(enumerate(self.val_levels)))
        games = [self.game(Stream.VALIDATION, i, level) for i, level in own]
        return ranks.collect(self._agent.play(games, validation=True).episodes)

    def game(self, stream: Stream, index: int, level: Level | None = None) -> Game:
        """Without a level, the game draws one for training."""
        agent, group = self._agent, index // self.group_size
        task, text = level or (self.mix.name_for(group), None)
        rng = generator(self.seed, stream, agent.iteration, index)
        if stream == Stream.VALIDATION:
            return Game(agent.rulebook[task], rng, "val", text)
        groups_seed = None
        if self.group_size > 1:
            groups_seed = level_seed(generator(self.seed, Stream.GROUPS, agent.iteration, group))
        return Game(agent.rulebook[task], rng, "train", text, groups_seed)

    def state_dict(self) -> dict[str, Any]:
        return {"failed": [list(level) for level in self._failed]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._failed = [Level(*level) for level in state_dict["failed"]]

    def _retries(self) -> dict[int, Level]:
        """The last episodes' levels. Those failed first in a rollout, the new ones, go first."""
        size, groups = self.group_size, self.episodes // self.group_size
        count = min(int(self._retry_share * groups), groups - len(self.mix.tasks))
        levels = (self._failed * max(1, RETRIES_A_LEVEL // size))[: max(0, count)]
        episodes = [level for level in levels for _ in range(size)]
        return dict(enumerate(episodes, self.episodes - len(episodes)))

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
