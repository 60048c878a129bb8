"""The LightningCLI behind `fit`: from arguments to a checked, wired-up trainer."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from rwm_lit.config import CRITIC_ESTIMATORS, Role, WarmStartConfig
from rwm_lit.errors import UserError, log
from rwm_lit.models.sources import source_of
from rwm_lit.runs import run_folder
from rwm_lit.setup.prepare import prepare
from rwm_lit.setup.settings import Settings, having
from rwm_lit.training.callbacks.checkpoints import Checkpoints
from rwm_lit.training.callbacks.episodes import EpisodeMetrics
from rwm_lit.training.callbacks.progress import Progress
from rwm_lit.training.callbacks.rewards import Rewards
from rwm_lit.training.callbacks.samples import TrainingSamples
from rwm_lit.training.callbacks.saturation import SaturationWarning
from rwm_lit.training.callbacks.stopping import Stopping, restoring_handlers
from rwm_lit.training.callbacks.validation import Validation
from rwm_lit.training.callbacks.warm_start import WarmStart
from rwm_lit.training.strategy import find_machine, hardware_options, make_trainer, strategy_for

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


class FitCLI(Settings):
    """The constructor checks all input and writes nothing. `fit` then trains."""

    def before_instantiate_classes(self) -> None:
        config = self.config
        self._check_trainer_options()
        names = [Path(str(path)).stem for path in config.config or []]
        default = Path("checkpoints", "-".join([*names, f"seed{config.seed_everything}"]))
        self.folder = Path(config.run_dir or default).expanduser()
        config.run_dir = None  # or a copy of the recorded config would write to this folder
        self.start = run_folder.starting_point(self.folder, config.ckpt_path)
        fixed = having(Role.FIXED, self.flat)
        self.changes = self.start.changes(self.flat, fixed) if self.start else []

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        built, options = self.config_init, self.config_init.trainer.as_dict()
        self.validation = Validation(new_folder=not run_folder.continues(self.folder, self.start))
        stopping, warm_start = Stopping(options["max_epochs"]), None
        stored = self.start.conventions if self.start else None
        if (config := self._warm_start()).steps:
            turns = max(task.max_turns for task in self.datamodule.mix.tasks.values())
            role, flat = Role.WARM_START | (Role.NONE if config.shared else Role.METHOD), self.flat
            warm_start = WarmStart(
                config, built.scr.scorer, flat, having(role, flat), self.folder, turns
            )
            stored = warm_start.stored_conventions()
        self.adopt(stored)
        callbacks = [
            stopping,
            *_listed(warm_start),
            Rewards(self.rewards, stopping),
            EpisodeMetrics(),
            TrainingSamples(),
            SaturationWarning(),
            self.validation,
            *([] if options["enable_progress_bar"] is False else [Progress(self.validation)]),
            *_listed(options["callbacks"]),
            Checkpoints(built.checkpoint_every, self.validation, stopping, self.flat),
        ]
        # Events after the checkpoint belong to iterations that are about to be run again.
        purge_step = self.start.iteration + 1 if self.start else 0
        board = TensorBoardLogger(
            self.folder, "", "", default_hp_metric=False, purge_step=purge_step
        )
        options.update(
            callbacks=callbacks,
            logger=[board, *_listed(options["logger"])],
            default_root_dir=self.folder,
            max_epochs=max(1, options["max_epochs"]),
        )
        small_model = source_of(built.model.backbone).from_scratch
        self.machine = find_machine(options, small_model)
        options.update(hardware_options(options, small_model), strategy=strategy_for(self.machine))
        return make_trainer(options)

    def after_instantiate_classes(self) -> None:
        self.check_run()
        _ = self.datamodule.val_levels  # drawn now, so that impossible settings fail now
        for reward in self.rewards:
            reward.connect(self.datamodule.mix.tasks)
        self.prepare_model()

    def check_run(self) -> None:
        if self.trainer.is_global_zero and self.validation.new_folder:
            run_folder.check_free(self.folder, self.config.ckpt_path)
        if self.datamodule.episodes < self.machine.ranks:
            raise UserError(
                f"data.episodes is too few: each of {self.machine.ranks} ranks needs one"
            )
        self._check_estimator()
        needing = [f"{name}.enabled" for name in ("scr", "judge") if self.config[name].enabled]
        needing += [f"model.grounding.{k}" for k, x in vars(self.model.grounding).items() if x]
        if self.model.advantages.estimator == "belief":
            needing.append("model.advantages.estimator belief")
        if needing and not self.model.form.has_beliefs:
            raise UserError(
                f"{needing[0]} needs beliefs, which model.trace {self.config.model.trace} lacks"
            )
        scorer, env = self.config.scr.scorer, self.config.data.env
        if scorer.source == "generated" and env.actions_per_turn > 1:
            raise UserError("scr.scorer.source generated needs data.env.actions_per_turn 1")

    def prepare_model(self) -> None:
        mix, warm_start = self.datamodule.mix, self._warm_start()
        self.spec = prepare(self.model, mix, self.conventions, self.machine, warm_start)

    def fit(self) -> None:
        first_rank, start = self.trainer.is_global_zero, self.start
        if not first_rank:
            log.setLevel("ERROR")
        if start and start.iteration >= self.config.trainer.max_epochs:
            advice = "raise --trainer.max_epochs for more"
            log.info("%s has finished %d iterations; %s", start.path, start.iteration, advice)
            return
        with run_folder.locked(self.folder) if first_rank else nullcontext():
            if first_rank and self.trainer.checkpoint_callback:
                run_folder.check_room(self.folder, self.spec.plan.checkpoint_bytes)
            self.model.load_networks(self.spec)
            if first_rank:
                self._record_start()
            path = start.path if start else None
            with restoring_handlers():
                self.trainer.fit(self.model, self.datamodule, ckpt_path=path, weights_only=True)

    def _record_start(self) -> None:
        if self.start and self.changes:
            log.info("changing %s", ", ".join(self.changes))
            run_folder.keep_config(self.folder, self.start.iteration)
        run_folder.record(self.folder, self.parser.dump(self.config, skip_unset=False))
        log.info("%s the run in %s", "resuming" if self.start else "starting", self.folder)
        log.info("engine: %s", self.spec.plan)
        task = self.datamodule.mix.first
        if self.config.judge.enabled and not task.kinds:
            log.info("this task has no true descriptions, so the judge pays nothing")
        for note in task.notes():
            log.warning(note)

    def _warm_start(self) -> WarmStartConfig:
        """The warm start that remains to be run. Every checkpoint comes after it."""
        config: WarmStartConfig = self.config_init.warm_start
        return replace(config, steps=0) if self.start else config

    def _check_estimator(self) -> None:
        advantages, start = self.model.advantages, self.start
        setting = f"model.advantages.estimator {advantages.estimator}"
        if advantages.grouped and self.datamodule.group_size < 2:
            raise UserError(
                f"{setting} compares episodes of one level, so data.group_size must be at least 2"
            )
        if start is None or self.validation.new_folder or advantages.uses_critic:
            return
        if (old := start.settings["model.advantages.estimator"]) in CRITIC_ESTIMATORS:
            raise UserError(
                f"{setting} has no critic, and would drop the one that this run trained with "
                f"{old}; set it back, or give --ckpt_path {start.path} and another --run_dir"
            )

    def _check_trainer_options(self) -> None:
        options = self.config.trainer
        for name, instead in REPLACED_OPTIONS.items():
            if options[name] != self.parser.get_default(f"trainer.{name}"):
                raise UserError(f"trainer.{name} does not apply here; use {instead}")
        for name, least in ("max_epochs", 0), ("check_val_every_n_epoch", 1):
            if options[name] < least:
                raise UserError(f"trainer.{name} is {options[name]}; it must be at least {least}")


def _listed(option: Any) -> list[Any]:
    """A Trainer option as a list. It may hold nothing, a switch, one object or several."""
    if option is None or isinstance(option, bool):
        return []
    return option if isinstance(option, list) else [option]
