"""A run's settings, from config files and options, checked and turned into objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from rwm_lit.arguments import Parser
from rwm_lit.callbacks.judge import Judge
from rwm_lit.callbacks.scr import SelfConsistency
from rwm_lit.config import WarmStartConfig
from rwm_lit.conventions import Conventions
from rwm_lit.datamodule import Rollouts
from rwm_lit.limits import Count, Natural
from rwm_lit.module import Agent

TRAINER_DEFAULTS = {
    "max_epochs": 300,
    "check_val_every_n_epoch": 20,
    "log_every_n_steps": 1,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,
}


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
        """Those of stored weights, or else the model's own. Call it before any level is drawn."""
        self.model.conventions = stored or Conventions.of_model(self.model.backbone.name)
        self.datamodule.mix.split_by(self.model.conventions.split_by)

    def parse_arguments(self, parser: Any, args: Any) -> None:
        parser.inherit(self._inherited)
        super().parse_arguments(parser, args)

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--seed_everything", type=Natural, default=0, help="Decides all randomness."
        )
        parser.add_argument(
            "--run_dir",
            type=str | None,
            help="The run's folder. Null is checkpoints/<config names>-seed<seed>.",
        )
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            help="A checkpoint to resume. `last` is the run folder's, or else a new start.",
        )
        parser.add_argument(
            "--checkpoint_every", type=Count, default=10, help="Iterations between checkpoints."
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(WarmStartConfig, "warm_start")
        parser.add_lightning_class_args(SelfConsistency, "scr")
        parser.add_lightning_class_args(Judge, "judge")
        parser.link_arguments("seed_everything", "model.seed")
        parser.link_arguments("seed_everything", "data.seed")
        parser.link_arguments(
            ("scr.enabled", "judge.enabled"), "model.dense_rewards", _dense_rewards
        )

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        return None


def _dense_rewards(scr: bool, judge: bool) -> list[str]:
    return [name for name, enabled in (("scr", scr), ("judge", judge)) if enabled]
