"""The online DataModule: each epoch's one batch is a fresh rollout of the present policy."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, cast

from lightning import LightningDataModule

from rwm_lit.config import EnvConfig, Episodes, Natural, Role, Share, SimulatorConfig
from rwm_lit.envs.mix import Level, Mix
from rwm_lit.episode import Episode
from rwm_lit.errors import UserError
from rwm_lit.metrics.baselines import baselines
from rwm_lit.rollout.batching import Rollout
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.rollout.policy import Policy
from rwm_lit.rollout.runner import EpisodeRunner
from rwm_lit.runs.records import KEPT_EPISODES
from rwm_lit.training.learner import shuffled
from rwm_lit.training.module import Agent
from rwm_lit.utils import distributed
from rwm_lit.utils.seeding import Stream, level_seed

RETRIES_PER_LEVEL = 4  # in one iteration, at most


class Rollouts(LightningDataModule):
    def __init__(
        self,
        env: EnvConfig = EnvConfig(),
        episodes: Episodes = 128,
        val_episodes: Annotated[Episodes, Role.FIXED | Role.INCIDENTAL] = 128,
        group_size: Episodes = 1,
        retry_share: Share = 0.0,
        simulators: SimulatorConfig = SimulatorConfig(),
        seed: Annotated[Natural, Role.INCIDENTAL] = 0,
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
        if group_size > 1 and not env.repeatable:
            raise UserError(
                "data.group_size needs levels that can be played again (data.env.repeatable)"
            )
        self.group_size, self.env, self.simulators = group_size, env, simulators
        self.episodes, self.val_episodes, self.seed = episodes, val_episodes, seed
        self._retry_share, self._failed = retry_share, list[Level]()

    @cached_property
    def mix(self) -> Mix:
        """`Settings.adopt` replaces this with the tasks as a stored policy knows them."""
        return Mix(self.env, self.simulators)

    @cached_property
    def val_baselines(self) -> dict[str, float]:
        """The floors and the ceiling, and a mark if validation plays levels of training."""
        seen = {"seen_in_training": 1.0} if self.mix.overlaps_training(self.val_levels) else {}
        return baselines(self.mix, self.val_levels) | seen

    @cached_property
    def val_levels(self) -> list[Level]:
        return self.mix.distinct_levels("val", self.val_episodes)

    def train_dataloader(self) -> _OneRollout:
        return _OneRollout(self)

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch  # records stay on the host; micro-batches are built on the device

    def training_rollout(self) -> Rollout:
        agent, retries = self._agent, self._retries()
        policy, sampling = agent.policy(), (agent.sampling.temperature, agent.spec.max_reply_tokens)
        # Ranks take turns in the first epoch's order, so that they share each mini-batch evenly.
        own = sorted(
            distributed.local_part(next(shuffled(self.seed, policy.iteration, self.episodes)))
        )
        played = _roll_out(policy, [self.runner(policy, i, retries.get(i)) for i in own], *sampling)
        by_index = ChainMap(*distributed.all_gather(dict(zip(own, played.episodes, strict=True))))
        episodes = [replace(by_index[i], retry=i in retries) for i in range(self.episodes)]
        if self._retry_share:
            failed = (Level(e.task, e.level) for e in episodes if not e.success)
            self._failed = list(dict.fromkeys(failed))
        return replace(played, episodes=episodes, own=set(own))

    def validation_episodes(self) -> list[Episode]:
        policy, sampling = self._agent.policy(), self._agent.sampling
        runners = [
            EpisodeRunner(policy.contexts[task], policy.rng(Stream.VALIDATION, i), "val", text)
            for i, (task, text) in distributed.local_part(list(enumerate(self.val_levels)))
        ]
        played = _roll_out(policy, runners, sampling.val_temperature, sampling.val_max_reply_tokens)
        return distributed.gather_parts(played.episodes)

    def runner(self, policy: Policy, index: int, level: Level | None = None) -> EpisodeRunner:
        """The runner of a training episode. Without a level, its environment draws one."""
        group = index // self.group_size
        task, text = level or (self.mix.name_for(group), None)
        seed = level_seed(policy.rng(Stream.GROUPS, group)) if self.group_size > 1 else None
        rng = policy.rng(Stream.TRAINING, index)
        return EpisodeRunner(policy.contexts[task], rng, "train", text, seed)

    def state_dict(self) -> dict[str, Any]:
        return {"failed": [list(level) for level in self._failed]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._failed = [Level(*level) for level in state_dict["failed"]]

    def _retries(self) -> dict[int, Level]:
        """Failed levels to replay, by the episode's index. They fill the rollout's end."""
        size, groups = self.group_size, self.episodes // self.group_size
        count = min(int(self._retry_share * groups), groups - len(self.mix.tasks))
        levels = (self._failed * max(1, RETRIES_PER_LEVEL // size))[: max(0, count)]
        episodes = [level for level in levels for _ in range(size)]
        return dict(enumerate(episodes, self.episodes - len(episodes)))

    @property
    def _agent(self) -> Agent:
        assert self.trainer is not None
        return cast(Agent, self.trainer.lightning_module)


def _roll_out(
    policy: Policy, runners: list[EpisodeRunner], temperature: float, limit: int
) -> Rollout:
    with distributed.failing_together():
        return ModelPlayer(policy.engine, temperature, limit, KEPT_EPISODES).roll_out(runners)


class _OneRollout:
    """A lazy loader of one batch. Without `__len__`, Lightning would prefetch a stale rollout."""

    def __init__(self, source: Rollouts) -> None:
        self._source = source

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Rollout]:
        yield self._source.training_rollout()
