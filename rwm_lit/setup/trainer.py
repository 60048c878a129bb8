"""The LightningCLI behind `fit`: from arguments to a checked, wired-up trainer."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from rwm_lit.config import CRITIC_ESTIMATORS, Role, WarmStartConfig
from rwm_lit.errors import UserError, log
from rwm_lit.models.sources import source_of
from rwm_lit.runs import run_folder
from rwm_lit.runs.checkpoint import CheckpointInfo, Provenance, actor_weights
from rwm_lit.setup import history
from rwm_lit.setup.identity import identity_of
from rwm_lit.setup.prepare import prepare
from rwm_lit.setup.roles import having
from rwm_lit.setup.settings import Settings
from rwm_lit.setup.stored import find_checkpoint
from rwm_lit.training.callbacks.checkpoints import Checkpoints
from rwm_lit.training.callbacks.episodes import EpisodeMetrics
from rwm_lit.training.callbacks.progress import Progress
from rwm_lit.training.callbacks.rewards import Rewards
from rwm_lit.training.callbacks.samples import TrainingSamples
from rwm_lit.training.callbacks.saturation import SaturationWarning
from rwm_lit.training.callbacks.stopping import Stopped, Stopping, requeue_after, restoring_handlers
from rwm_lit.training.callbacks.validation import Validation
from rwm_lit.training.callbacks.warm_start import UNFINISHED, WarmStart
from rwm_lit.training.strategy import find_machine, hardware_options, make_trainer, strategy_for
from rwm_lit.training.warm_start.demonstrations import read_demonstrations
from rwm_lit.training.warm_start.file import WarmStartFile

LIBRARIES = "rwm_lit.", "lightning."  # whose callbacks add nothing that the settings do not tell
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
        self.parent = self._find_parent() if config.init_from and not self.start else None
        self.read_files(self.start, training=True)
        if self.start:
            branch = not run_folder.continues(self.folder, self.start)
            history.refuse_fixed(self.start, self.flat | self.files.digests, branch)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        built, options = self.config_init, self.config_init.trainer.as_dict()
        self.model.scorer = built.scr.scorer
        self.validation = Validation(new_folder=not run_folder.continues(self.folder, self.start))
        stopping, warm_start = Stopping(options["max_epochs"]), self._open_tasks()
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
            Checkpoints(built.checkpoint_every, self.validation, stopping, lambda: self.provenance),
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
        options.update(
            hardware_options(options, small_model),
            strategy=strategy_for(self.machine, built.model.engine.timeout),
        )
        return make_trainer(options)

    def after_instantiate_classes(self) -> None:
        self.check_run()
        _ = self.datamodule.val_baselines  # now, so that impossible settings fail now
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
        if not self.start:
            self.datamodule.mix.check_test_file()
        self._check_estimator()
        needing = [f"{name}.enabled" for name in ("scr", "judge") if self.config[name].enabled]
        needing += [f"model.grounding.{k}" for k, x in vars(self.model.grounding).items() if x]
        if self.model.advantages.estimator == "belief":
            needing.append("model.advantages.estimator belief")
        if needing and not self.model.form.has_beliefs:
            raise UserError(f"{needing[0]} needs beliefs, which this run's trace lacks")
        if self.model.advantages.lookahead and {"reasoning", "prediction"} - {
            *self.model.form.fields
        }:
            raise UserError("model.advantages.lookahead needs the fields reasoning and prediction")
        writable = all(actions.writes_scores for actions in self.datamodule.mix.actions.values())
        if self.config.scr.scorer.source == "generated" and not writable:
            raise UserError(
                "scr.scorer.source generated needs named actions, and data.env.actions_per_turn 1"
            )

    def prepare_model(self) -> None:
        mix, warm_start = self.datamodule.mix, self._warm_start()
        conventions = replace(self.conventions, seen=sorted(mix.seen))
        self.spec = prepare(self.model, mix.tasks, conventions, self.machine, warm_start)

    @cached_property
    def provenance(self) -> Provenance:
        agent, judge = self.model, self.config.judge
        own = [c for c in self.trainer.callbacks if not type(c).__module__.startswith(LIBRARIES)]  # type: ignore[attr-defined]
        specs = [*self.config.rewards, *_listed(self.config.trainer.callbacks)]
        weights = [task.reward_weight for task in self.datamodule.mix.tasks.values()]
        facts = self.files.digests | {
            "rewards": [
                f"{reward.name}: {identity_of(reward, specs)}" for reward in self.own_rewards
            ],
            "callbacks": [identity_of(callback, specs) for callback in own],
            "model.engine.optimizer_bits": self.spec.plan.savings.optimizer_bits,
            "model.sampling.max_reply_tokens": self.spec.max_reply_tokens,
            "model.rewards.environment": max(weights)
            if agent.rewards.environment is None
            else agent.rewards.environment,
            "judge.endpoint.model": judge.endpoint.model if judge.reader == "llm" else None,
        }
        earlier = history.history_from(self.parent) if self.parent else []
        if self.start:
            earlier = history.history_after(self.start, self.flat | facts)
        return Provenance(self.flat, facts, earlier)

    def fit(self) -> None:
        try:
            self._fit()
        except Stopped as stop:
            if self.trainer.is_global_zero:
                requeue_after(stop)
            raise
        finally:
            self.datamodule.mix.workers.close()

    def _fit(self) -> None:
        first_rank, start, resolved = (
            self.trainer.is_global_zero,
            self.start,
            self.provenance.resolved,
        )
        if not first_rank:
            log.setLevel("ERROR")
        changed = history.changes(start, resolved) if start else {}
        described = {
            name: f"{name} from {old} to {resolved[name]}" for name, old in changed.items()
        }
        if start and start.iteration >= self.config.trainer.max_epochs:
            finished = f"{start.path} has finished {start.iteration} iterations"
            if shaping := [
                x for k, x in described.items() if not having(Role.INCIDENTAL | Role.LOCAL, [k])
            ]:
                raise UserError(
                    f"{finished}, so changing {shaping[0]} would do nothing; choose another "
                    "--run_dir, or raise --trainer.max_epochs"
                )
            if self.validation.new_folder:
                raise UserError(f"{finished}; raise --trainer.max_epochs to branch from it")
            log.info("%s; raise --trainer.max_epochs for more", finished)
            return
        with run_folder.locked(self.folder) if first_rank else nullcontext():
            if first_rank and self.trainer.checkpoint_callback:
                run_folder.check_room(self.folder, self.spec.plan.disk_bytes)
            self.model.load_networks(self.spec)
            if stored := start or self.parent:
                history.refuse_other_base(stored, self.model.backbone)
            if self.parent:
                self.model.networks.start_from(actor_weights(self.parent.path))
            if first_rank:
                self._record_start(list(described.values()))
            path = start.path if start else None
            with restoring_handlers():
                self.trainer.fit(self.model, self.datamodule, ckpt_path=path, weights_only=True)

    def _record_start(self, changes: Sequence[str]) -> None:
        if self.start and changes:
            log.info("changing %s", ", ".join(changes))
            run_folder.keep_config(self.folder, self.start.iteration)
        run_folder.record(self.folder, self.parser.dump(self.config, skip_unset=False))
        log.info("%s the run in %s", "resuming" if self.start else "starting", self.folder)
        log.info("engine: %s", self.spec.plan)
        if self.spec.chat.replaces_template:
            log.info(
                "the chat template is replaced by one that leaves replies as they were written"
            )
        if self.config.judge.enabled and not any(
            t.kinds for t in self.datamodule.mix.tasks.values()
        ):
            log.info("this task has no true descriptions, so the judge pays nothing")
        if "seen_in_training" in self.datamodule.val_baselines:
            log.info(
                "there are too few levels to hold any out, so validation plays training levels"
            )

    def _find_parent(self) -> CheckpointInfo:
        if not (parent := find_checkpoint(self.config.init_from)):
            raise UserError(f"there is no run or checkpoint at {self.config.init_from} (init_from)")
        for name in (f"model.backbone.{k}" for k in ("name", "lora_rank", "nf4", "train_vision")):
            if name in (changed := history.changes(parent, self.flat)):
                old = changed[name]
                raise UserError(f"{name} is {self.flat[name]!r}, but {parent.path} has {old!r}")
        return parent

    def _open_tasks(self) -> WarmStart | None:
        """Adopt the conventions of the weights that the run starts from. Gives its warm start."""
        run, config, warm_start = self.start or self.parent, self._warm_start(), None
        stored = run.conventions if run else None
        if self.parent and self.model.prompts:
            stored = replace(self.parent.conventions, prompts=None)
        if config.steps:
            settings = self.flat | self.files.digests
            if (self.model.window or 0) >= self.datamodule.env.turn_limit:  # it changes nothing
                settings["model.window"] = None
            names = having(
                Role.WARM_START | (Role.NONE if config.shared else Role.METHOD), settings
            )
            advice = "set it back, or delete that file"
            warm_start = WarmStart(
                config, WarmStartFile(self.folder / UNFINISHED, settings, self.flat, names, advice)
            )
            stored = warm_start.stored_conventions() or stored
        self.adopt(stored)
        if warm_start and config.demonstrations:
            path = Path(config.demonstrations).expanduser()
            warm_start.demonstrations = read_demonstrations(path, self.datamodule.mix)
        return warm_start

    def _warm_start(self) -> WarmStartConfig:
        """The warm start that remains. Random play would undo what a stored policy has learned."""
        config: WarmStartConfig = self.config_init.warm_start
        if self.start or (self.parent and not config.demonstrations):
            return replace(config, steps=0, demonstrations=None)
        return config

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
