"""A run's settings, from config files and options, checked and turned into objects."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from rwm_lit.config import (
    FILE_SETTINGS,
    Count,
    EnvConfig,
    Natural,
    WarmStartConfig,
    settings_of,
)
from rwm_lit.envs.mix import Mix
from rwm_lit.errors import UserError
from rwm_lit.models.conventions import Conventions
from rwm_lit.models.sources import source_of
from rwm_lit.rewards.base import Reward
from rwm_lit.rewards.judge.reward import Judge
from rwm_lit.rewards.offset import Offset
from rwm_lit.rewards.scr.reward import SelfConsistency
from rwm_lit.runs.checkpoint import CheckpointInfo
from rwm_lit.setup.files import Files
from rwm_lit.setup.parser import Parser
from rwm_lit.training.datamodule import Rollouts
from rwm_lit.training.module import Agent

TRAINER_DEFAULTS = {
    "max_epochs": 300,
    "check_val_every_n_epoch": 20,
    "log_every_n_steps": 1,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,
}
BUILT_IN_REWARDS = {"success", "format", "step", "environment", "scr", "judge", "offset", "total"}
LISTS = "data.env.", "model.fields", "judge.endpoint.options"  # settings that need not be scalars


class Settings(LightningCLI):
    """Every command reads the same files. Only `fit` goes on to make a Trainer."""

    model: Agent
    datamodule: Rollouts

    def __init__(
        self,
        args: Sequence[str] | None = None,
        inherited: Mapping[str, Any] | None = None,
        rewards: Sequence[Reward] = (),
    ) -> None:
        """`inherited` holds a checkpoint's settings, which the arguments override."""
        self._inherited, self._given_rewards = inherited or {}, rewards
        super().__init__(
            Agent,
            Rollouts,
            args=None if args is None else list(args),
            run=False,
            parser_class=Parser,
            parser_kwargs={"prog": "python -m rwm_lit.fit", "description": "Train an agent."},
            trainer_defaults=TRAINER_DEFAULTS,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    @property
    def flat(self) -> dict[str, Any]:
        """The plain values, by dotted name."""
        return {
            name: value
            for name, value in self.config.items()
            if (isinstance(value, str | int | float | None) or name.startswith(LISTS))
            and name not in ("run_dir", "ckpt_path", "config", "rewards")
        }

    def read_files(self, run: CheckpointInfo | None = None, training: bool = False) -> None:
        self.files = Files(self.flat, run, training)

    def adopt(self, stored: Conventions | None) -> None:
        """Open the tasks under stored weights' conventions, or else under the model's."""
        data, conventions = self.datamodule, stored or source_of(self.model.backbone).conventions()
        if not hasattr(self, "files"):
            self.read_files()
        paths = self.files.paths
        if "model.prompts" in paths:
            conventions = replace(conventions, prompts=conventions.prompts if stored else None)
        self.conventions = replace(conventions, files=self.files.packed)
        env = replace(data.env, **{k: paths.get(f"data.env.{k}") for k in FILE_SETTINGS})  # type: ignore[arg-type]
        data.mix = Mix(env, data.simulators, conventions.legacy, conventions.seen)

    @cached_property
    def rewards(self) -> list[Reward]:
        """The dense rewards, in the order that they are paid: SCR, judge, the user's, offset."""
        built, agent = self.config_init, self.model
        rewards = [*[built.scr] * built.scr.enabled, built.judge, *self.own_rewards]
        offset = Offset(rewards, agent.rewards, agent.advantages.by_field)
        return [*rewards, offset] if agent.rewards.unfarmable else rewards

    @cached_property
    def own_rewards(self) -> list[Reward]:
        rewards, taken = [*self.config_init.rewards, *self._given_rewards], set(BUILT_IN_REWARDS)
        for reward in rewards:
            if (
                not re.fullmatch(r"[\w.-]+", name := str(getattr(reward, "name", "")))
                or name in taken
            ):
                raise UserError(
                    f"the reward {type(reward).__name__} needs a `name` of one word, other than "
                    + ", ".join(sorted(taken))
                )
            taken.add(name)
        return rewards

    def before_instantiate_classes(self) -> None:
        """On another task, a stored run's settings hold only where they apply."""
        env, earlier = self.config.data.env, self._inherited.get("data.env.name")
        if earlier and earlier.partition("_")[0] != env.name.partition("_")[0]:
            for name in vars(EnvConfig()).keys() - (settings_of(env.name) - {*FILE_SETTINGS}):
                if env[name] == self._inherited.get(f"data.env.{name}"):
                    env[name] = getattr(EnvConfig, name)

    def parse_arguments(self, parser: Any, args: Any) -> None:
        parser.inherit(self._inherited)
        super().parse_arguments(parser, args)

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add, optional = parser.add_argument, str | None
        add("--seed_everything", type=Natural, default=0, help="Decides all randomness.")
        add("--run_dir", type=optional, help="Null is checkpoints/<config names>-seed<seed>.")
        add("--ckpt_path", type=optional, help="To resume. `last` is the run folder's, if any.")
        add(
            "--init_from",
            type=optional,
            help="A run or checkpoint whose actor a new run starts as.",
        )
        add("--rewards", type=list[Reward], default=[], help="Your own, by class_path.")
        add("--checkpoint_every", type=Count, default=10, help="Iterations between checkpoints.")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(WarmStartConfig, "warm_start")
        parser.add_class_arguments(SelfConsistency, "scr")
        parser.add_class_arguments(Judge, "judge")
        parser.link_arguments("seed_everything", "model.seed")
        parser.link_arguments("seed_everything", "data.seed")

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        return None
