"""The Python interface: train, evaluate, and act with a trained policy."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rwm_lit import evaluate as evaluate_command
from rwm_lit.cli.common import quiet_libraries
from rwm_lit.config import SamplingConfig
from rwm_lit.envs.observations import as_frame, check_limits
from rwm_lit.envs.offline import OfflineTask
from rwm_lit.episode import Episode, Trace
from rwm_lit.errors import UserError
from rwm_lit.evaluation.result import Result
from rwm_lit.models.packed_family import PackedFamily, register_family
from rwm_lit.models.processors import load_processor
from rwm_lit.rewards.base import Reward
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.rollout.policy import Policy
from rwm_lit.rollout.runner import EpisodeRunner
from rwm_lit.runs.checkpoint import load_checkpoint
from rwm_lit.setup.stored import StoredPolicy
from rwm_lit.setup.trainer import FitCLI

__all__ = [
    "Episode",
    "LiveEpisode",
    "LoadedPolicy",
    "PackedFamily",
    "Result",
    "Reward",
    "Step",
    "UserError",
    "evaluate",
    "load_checkpoint",
    "load_policy",
    "load_processor",
    "register_family",
    "train",
]

Configs = Sequence[str | os.PathLike[str]] | str | os.PathLike[str]


def train(configs: Configs, settings: Mapping[str, Any] | None = None) -> Path:
    """Run `fit` on config files and then `settings`, and return the run's folder.

    `settings` may be nested or dotted. Its `rewards` may hold `Reward` objects too.
    """
    quiet_libraries()
    settings = dict(settings or {})
    given = [reward for reward in settings.get("rewards", ()) if isinstance(reward, Reward)]
    if given:
        settings["rewards"] = [reward for reward in settings["rewards"] if reward not in given]
    run = FitCLI(_arguments(configs, settings), rewards=given)
    run.fit()
    return run.folder


def evaluate(
    policy: str | os.PathLike[str],
    configs: Configs = (),
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Result:
    """Run the `evaluate` command, whose options, such as `episodes`, are keywords here."""
    return evaluate_command.evaluate(
        [str(policy), *_arguments(configs, {**(settings or {}), **options})]
    )


def load_policy(
    policy: str | os.PathLike[str], settings: Mapping[str, Any] | None = None
) -> LoadedPolicy:
    """Load a run, a checkpoint or an export. It needs no environment."""
    quiet_libraries()
    stored = StoredPolicy.open(str(policy), _arguments((), settings or {}), offline=True)
    cards = stored.settings.conventions.tasks
    cards = cards or {
        name: task.card() for name, task in stored.settings.datamodule.mix.tasks.items()
    }
    tasks = {name: OfflineTask(card) for name, card in cards.items()}
    return LoadedPolicy(stored.load(tasks)[1], stored.settings.model.sampling)


@dataclass(frozen=True)
class LoadedPolicy:
    policy: Policy
    sampling: SamplingConfig

    def new_episode(
        self, task: str | None = None, seed: int | None = None, temperature: float | None = None
    ) -> LiveEpisode:
        """It samples as validation does. A policy of a mix needs the `task`."""
        contexts = self.policy.contexts
        if not (context := contexts.get(task or "+".join(contexts))):
            raise UserError(f"task must be one of {', '.join(contexts)}")
        temperature = self.sampling.val_temperature if temperature is None else temperature
        player = ModelPlayer(self.policy.engine, temperature, self.sampling.val_max_reply_tokens)
        return LiveEpisode(EpisodeRunner(context, np.random.default_rng(seed), "test"), player)


class Step(NamedTuple):
    text: str  # the whole reply
    action: str | None  # as text, or None if the reply names no action
    trace: Trace  # the reply's fields


class LiveEpisode:
    """An episode whose observations come from you."""

    def __init__(self, runner: EpisodeRunner, player: ModelPlayer) -> None:
        self._runner, self._player = runner, player
        player.start([runner])
        self.episode = runner.episode  # the turns so far, with their tokens

    def act(self, frames: Sequence[Any], text: str = "") -> Step:
        """Reply to this turn's pictures and to what the environment says."""
        runner = self._runner
        if runner.over:
            raise UserError(
                f"this policy was trained for {runner.task.max_turns} turns; start a new episode"
            )
        if not isinstance(frames, list | tuple):
            raise UserError("frames must be a list of pictures, such as [frame]")
        frames = [as_frame(frame, "a frame is") for frame in frames]
        check_limits(frames, text)
        if runner.task.always_pictured and not frames:
            raise UserError("this policy was trained with a picture on every turn")
        runner.show(frames, text)
        self._player.take_turn([runner])
        turn = runner.episode.turns[-1]
        action = None if turn.trace.action is None else runner.task.actions.text(turn.trace.action)
        return Step(turn.reply.text, action, turn.trace)


def _arguments(configs: Configs, settings: Mapping[str, Any]) -> list[str]:
    def options(name: str, value: Any) -> Iterator[str]:
        if isinstance(value, Mapping) and name.rpartition(".")[2] not in (
            "arguments",
            "options",
            "logger",
            "callbacks",
        ):
            for key, inner in value.items():
                yield from options(f"{name}.{key}", inner)
        else:
            text = isinstance(value, str | os.PathLike)
            yield f"--{name}={value if text else json.dumps(value, default=str)}"

    paths = [configs] if isinstance(configs, str | os.PathLike) else configs
    return [*(f"--config={path}" for path in paths), *chain(*starmap(options, settings.items()))]
