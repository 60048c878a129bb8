"""A run's settings, from config files and options, checked and turned into objects."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from rwm_lit.config import Count, Natural, Role, WarmStartConfig, roles_in
from rwm_lit.models.conventions import Conventions
from rwm_lit.models.sources import source_of
from rwm_lit.rewards.base import Reward
from rwm_lit.rewards.judge.reward import Judge
from rwm_lit.rewards.offset import Offset
from rwm_lit.rewards.scr.reward import SelfConsistency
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
ROLES = {
    "seed_everything": Role.FIXED | Role.WARM_START | Role.INCIDENTAL,
    "checkpoint_every": Role.INCIDENTAL,
    "trainer": Role.LOCAL | Role.INCIDENTAL,
    **roles_in(Agent, "model"),
    **roles_in(Rollouts, "data"),
    **roles_in(WarmStartConfig, "warm_start", Role.FIXED | Role.WARM_START),
    **roles_in(SelfConsistency, "scr"),
    **roles_in(Judge, "judge"),
}


def having(role: Role, names: Iterable[str]) -> list[str]:
    """The settings among `names` that have any of these roles."""
    return [k for k in names if role & ROLES.get(k, ROLES.get(k.partition(".")[0], Role.NONE))]


class Settings(LightningCLI):
    """Every command reads the same files. Only `fit` goes on to make a Trainer."""

    model: Agent
    datamodule: Rollouts

    def __init__(
        self, args: Sequence[str] | None = None, inherited: Mapping[str, Any] | None = None
    ) -> None:
        """`inherited` holds a checkpoint's settings, which the arguments override."""
        self._inherited = inherited or {}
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
            if (isinstance(value, str | int | float | None) or name.startswith("data.env."))
            and name not in ("run_dir", "ckpt_path", "config")
        }

    def adopt(self, stored: Conventions | None) -> None:
        """Take stored weights' conventions, or else the model's. Do so before drawing levels."""
        self.conventions = stored or source_of(self.model.backbone).conventions()
        self.datamodule.mix.split_by(self.conventions.split_by)

    @cached_property
    def rewards(self) -> list[Reward]:
        """The dense rewards, in the order that they are paid: SCR, the judge, the offset."""
        built, agent = self.config_init, self.model
        rewards = [built.scr, built.judge] if built.scr.enabled else [built.judge]
        offset = Offset(rewards, agent.rewards, agent.advantages.by_field)
        return [*rewards, offset] if agent.rewards.unfarmable else rewards

    def parse_arguments(self, parser: Any, args: Any) -> None:
        parser.inherit(self._inherited)
        super().parse_arguments(parser, args)

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add, optional = parser.add_argument, str | None
        add("--seed_everything", type=Natural, default=0, help="Decides all randomness.")
        add("--run_dir", type=optional, help="Null is checkpoints/<config names>-seed<seed>.")
        add("--ckpt_path", type=optional, help="To resume. `last` is the run folder's, if any.")
        add("--checkpoint_every", type=Count, default=10, help="Iterations between checkpoints.")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(WarmStartConfig, "warm_start")
        parser.add_class_arguments(SelfConsistency, "scr")
        parser.add_class_arguments(Judge, "judge")
        parser.link_arguments("seed_everything", "model.seed")
        parser.link_arguments("seed_everything", "data.seed")

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        return None
