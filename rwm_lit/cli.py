"""The LightningCLI behind `fit`: from arguments to a checked, wired-up trainer."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import SingleDeviceStrategy

from rwm_lit import run_folder
from rwm_lit.arguments import Parser
from rwm_lit.callbacks.actions import ActionMetrics
from rwm_lit.callbacks.checkpoints import Checkpoints
from rwm_lit.callbacks.episodes import EpisodeMetrics
from rwm_lit.callbacks.judge import Judge
from rwm_lit.callbacks.progress import Progress
from rwm_lit.callbacks.saturation import SaturationWarning
from rwm_lit.callbacks.scr import SelfConsistency
from rwm_lit.callbacks.stopping import Stopping
from rwm_lit.callbacks.validation import Validation
from rwm_lit.callbacks.warm_start import WarmStart
from rwm_lit.checkpoint import AtomicCheckpointIO
from rwm_lit.config import Count, Natural, WarmStartConfig
from rwm_lit.datamodule import Rollouts
from rwm_lit.errors import UserError
from rwm_lit.module import Agent

log = logging.getLogger(__name__)

TRAINER_DEFAULTS = {
    "max_epochs": 300,
    "check_val_every_n_epoch": 20,
    "devices": 1,
    "log_every_n_steps": 1,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,
}
# Trainer options that would be ignored or give wrong results here, and what to set in their place.
REPLACED_OPTIONS = {
    "max_steps": "trainer.max_epochs, which counts PPO iterations",
    "min_steps": "trainer.min_epochs",
    "precision": "model.backbone.precision",
    "gradient_clip_val": "model.ppo.max_grad_norm",
    "accumulate_grad_batches": "model.ppo.mini_batch",
    "limit_train_batches": "data.episodes",
    "overfit_batches": "data.episodes",
    "limit_val_batches": "data.val_episodes",
    "val_check_interval": "trainer.check_val_every_n_epoch",
    "default_root_dir": "run_dir",
    "enable_checkpointing": "checkpoint_every",
    "fast_dev_run": "--config conf/smoke.yaml",
}


class FitCLI(LightningCLI):
    """Making one checks all input and writes nothing. `fit` then trains."""

    model: Agent
    datamodule: Rollouts

    def __init__(self, args: Sequence[str] | None = None) -> None:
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

    def before_instantiate_classes(self) -> None:
        config = self.config
        self._check_trainer_options()
        names = [Path(str(path)).stem for path in config.config or []]
        default = Path("checkpoints", "-".join([*names, f"seed{config.seed_everything}"]))
        self.folder = Path(config.run_dir or default).expanduser()
        config.run_dir = str(self.folder.absolute())  # so that the recorded config resumes this run
        self.settings = {
            name: value
            for name, value in config.items()
            if isinstance(value, str | int | float | None) and name not in ("run_dir", "ckpt_path")
        }
        self.start = run_folder.starting_point(self.folder, config.ckpt_path)
        self.changes = self.start.changes(self.settings) if self.start else []

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        built, validation, stopping = self.config_init, Validation(), Stopping()
        options = built.trainer.as_dict()
        callbacks = [
            stopping,
            WarmStart(built.warm_start, built.scr.scorer, self.settings),
            built.scr,
            built.judge,
            ActionMetrics(),
            EpisodeMetrics(),
            SaturationWarning(),
            validation,
            *([] if options["enable_progress_bar"] is False else [Progress(validation)]),
            *_listed(options["callbacks"]),
            Checkpoints(built.checkpoint_every, validation, stopping, self.settings),
        ]
        # Events after the checkpoint belong to iterations that are about to be run again.
        purge_step = self.start.iteration + 1 if self.start else 0
        board = TensorBoardLogger(
            self.folder, "", "", default_hp_metric=False, purge_step=purge_step
        )
        options.update(
            callbacks=callbacks,
            logger=[board, *_listed(options["logger"])],
            plugins=[AtomicCheckpointIO(), *_listed(options["plugins"])],
            default_root_dir=self.folder,
        )
        if options["accelerator"] == "auto" and not torch.cuda.is_available():
            options["accelerator"] = "cpu"  # and not Apple's MPS, which lacks the sampler's float64
        try:
            return Trainer(**options)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise UserError(f"trainer: {error}") from error

    def after_instantiate_classes(self) -> None:
        trainer, device = self.trainer, self.trainer.strategy.root_device
        if device.type not in ("cpu", "cuda"):
            raise UserError(f"trainer.accelerator is {device.type}; use cpu or cuda")
        if not isinstance(trainer.strategy, SingleDeviceStrategy):
            raise UserError(
                "training runs on one device; leave trainer.devices, num_nodes and strategy alone"
            )
        if self.model.dense_rewards and "observation" not in self.model.form.fields:
            name = self.model.dense_rewards[0]
            raise UserError(
                f"{name}.enabled needs beliefs, which model.trace {self.config.model.trace} lacks"
            )
        _ = self.datamodule.val_levels  # drawn now, so that impossible settings fail now
        senses = self.start.senses if self.start else None
        self.model.prepare(
            self.datamodule.task, device, senses, bool(self.config.warm_start.shared)
        )

    def fit(self) -> None:
        if self.start and self.start.iteration >= self.config.trainer.max_epochs:
            log.info(
                "%s has finished %d iterations; raise --trainer.max_epochs for more",
                self.start.path,
                self.start.iteration,
            )
            return
        with run_folder.locked(self.folder):
            self.model.configure_model()
            if self.start and self.changes:
                log.info("changing %s", ", ".join(self.changes))
                run_folder.keep_config(self.folder, self.start.iteration)
            run_folder.record(self.folder, self.parser.dump(self.config, skip_unset=False))
            log.info("%s the run in %s", "resuming" if self.start else "starting", self.folder)
            path = self.start.path if self.start else None
            self.trainer.fit(self.model, self.datamodule, ckpt_path=path, weights_only=True)

    def _check_trainer_options(self) -> None:
        options = self.config.trainer
        for name, instead in REPLACED_OPTIONS.items():
            if options[name] != self.parser.get_default(f"trainer.{name}"):
                raise UserError(f"trainer.{name} does not apply here; use {instead}")
        for name in "max_epochs", "check_val_every_n_epoch":
            if options[name] < 1:
                raise UserError(f"trainer.{name} is {options[name]}; it must be at least 1")


def _dense_rewards(scr: bool, judge: bool) -> list[str]:
    return [name for name, enabled in (("scr", scr), ("judge", judge)) if enabled]


def _listed(option: Any) -> list[Any]:
    """A Trainer option that may hold nothing, a switch, one object or several."""
    if option is None or isinstance(option, bool):
        return []
    return option if isinstance(option, list) else [option]
