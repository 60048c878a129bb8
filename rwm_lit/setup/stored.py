"""A policy as the commands name it: a run folder, a checkpoint, or a model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rwm_lit.config import BackboneConfig, Role
from rwm_lit.envs.task import Task
from rwm_lit.errors import UserError
from rwm_lit.models.actor_critic import load_actor
from rwm_lit.models.plan import Machine
from rwm_lit.models.sources import Source, source_of
from rwm_lit.rollout.policy import Policy, PolicySpec
from rwm_lit.runs.checkpoint import LAST, CheckpointInfo, Provenance, actor_weights
from rwm_lit.runs.export import EXPORTED_RUN
from rwm_lit.runs.run_folder import is_run
from rwm_lit.setup.files import LEVEL_FILES
from rwm_lit.setup.history import changes, refuse_other_base
from rwm_lit.setup.prepare import prepare
from rwm_lit.setup.roles import having
from rwm_lit.setup.settings import Settings
from rwm_lit.trace.formats import FORMATS


def find_checkpoint(name: str) -> CheckpointInfo | None:
    """The checkpoint that a name stands for, or None if it names a model."""
    path = Path(name).expanduser()
    if (path / LAST).exists() or is_run(path):
        return CheckpointInfo.read(path / LAST)
    return CheckpointInfo.read(path) if path.is_file() or path.suffix == ".ckpt" else None


@dataclass(frozen=True)
class StoredPolicy:
    settings: Settings  # the run's, under the command line's
    run: CheckpointInfo | None  # None for a model that no run of ours made
    has_checkpoint: bool  # or else its weights are the model's own

    @classmethod
    def open(cls, name: str, arguments: Sequence[str] = (), offline: bool = False) -> StoredPolicy:
        """Find the policy and merge its settings with the arguments. No weights are read.

        An `offline` policy opens no environment, if its run has stored what prompts need.
        """
        checkpoint, source = find_checkpoint(name), source_of(BackboneConfig(name))
        if not checkpoint:
            arguments = [*arguments, f"--model.backbone.name={name}"]
        if not (run := checkpoint or _exported_run(source)):
            settings = Settings(arguments, _format_1_export_settings(source))
            settings.adopt(None)
            return cls(settings, None, False)
        stored, offline = dict(run.settings), offline and bool(run.conventions.tasks)
        left_out = having(Role.LOCAL, stored)
        if not checkpoint:  # its adapters are merged
            left_out += [
                f"model.backbone.{k}" for k in ("name", "lora_rank", "nf4", "train_vision")
            ]
        # A checkpoint never decides what is imported: someone else may have made it.
        imports = [key for key in ("data.env.task", "data.env.arguments") if stored.get(key)]
        imports += ["data.env.name"] * (":" in stored["data.env.name"])
        left_out += [key for key in stored if (imports or offline) and key.startswith("data.env.")]
        inherited = {key: value for key, value in stored.items() if key not in left_out}
        if not checkpoint and source_of(BackboneConfig(stored["model.backbone.name"])).from_scratch:
            inherited["model.backbone.precision"] = "fp32"  # as it was trained
        settings = Settings(arguments, inherited)
        given = settings.flat
        for key in having(Role.POLICY, changes(run, {k: given.get(k) for k in inherited})):
            if given[key] != stored[key]:
                raise UserError(f"{key} is {given[key]!r}, but {run.path} has {stored[key]!r}")
        if offline:
            settings.conventions = run.conventions
            return cls(settings, run, bool(checkpoint))
        if imports:
            _check_own_environment(run, imports, given, arguments)
        settings.read_files(run)
        settings.adopt(run.conventions)
        return cls(settings, run, bool(checkpoint))

    def load(self, tasks: Mapping[str, Task] | None = None) -> tuple[PolicySpec, Policy]:
        """Load the actor alone, for sampling on these tasks or else on the settings'."""
        settings, agent = self.settings, self.settings.model
        on_gpu = settings.config.trainer.accelerator != "cpu" and torch.cuda.is_available()
        machine, tasks = (
            Machine(torch.device("cuda" if on_gpu else "cpu")),
            tasks or settings.datamodule.mix.tasks,
        )
        spec = prepare(agent, tasks, settings.conventions, machine, training=False)
        weights = actor_weights(self.run.path) if self.run and self.has_checkpoint else {}
        actor = load_actor(agent.backbone, spec.family, spec.plan, spec.chat.banned_ids, weights)
        if self.run:
            refuse_other_base(self.run, agent.backbone)
        spec.verify(actor, agent.backbone)
        return spec, spec.with_actor(actor, agent.seed, iteration=0)


def _check_own_environment(
    run: CheckpointInfo, imports: Sequence[str], given: Mapping[str, Any], arguments: Sequence[str]
) -> None:
    """The user's config must give the run's very environment. Only an option may change that."""
    stored, name = run.settings, "data.env.name"
    if given[name] != stored[name] or not all(map(given.get, imports)):
        raise UserError(
            f"{run.path} names code to load for {stored[name]}, in {' and '.join(imports)}; "
            "if you trust it, give the run's config.yaml with --config"
        )
    typed = {".".join(word.partition("=")[0].split(".")[:3]) for word in arguments}
    for key, old in changes(run, given).items():
        if key.startswith("data.env.") and key not in LEVEL_FILES and f"--{key}" not in typed:
            raise UserError(
                f"{key} is {given[key]!r}, but {run.path} has {old!r}; give the run's "
                f"config.yaml with --config, and any change as --{key}"
            )


def _exported_run(source: Source) -> CheckpointInfo | None:
    if not (path := source.file(EXPORTED_RUN)):
        return None
    try:
        run = json.loads(Path(path).read_bytes())
        provenance = Provenance(run["settings"], run["facts"], run["history"])
        return CheckpointInfo(
            Path(path), run["iteration"], source.conventions(), provenance, run["curve"]
        )
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged; export the run again") from error


def _format_1_export_settings(source: Source) -> dict[str, Any]:
    """Such an export holds only its prompts, which show how it was asked to reply."""
    if not (source.conventions().legacy and (path := source.file("prompts.json"))):
        return {}
    prompts = json.loads(Path(path).read_bytes())
    shown = [
        k for k, form in FORMATS.items() if all(f"<{x}>" in prompts["system"] for x in form.fields)
    ]
    repeated = "<answer>" in prompts["turns"][0]
    return {
        "model.trace": shown[-1],
        "model.repeat_format": repeated,
        "model.window": prompts["window"],
    }
