"""A policy as the commands name it: a run folder, a checkpoint, or a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rwm_lit.config import Role
from rwm_lit.errors import UserError
from rwm_lit.models.actor_critic import load_actor
from rwm_lit.models.plan import Machine
from rwm_lit.rollout.policy import Policy, PolicySpec
from rwm_lit.runs.checkpoint import LAST, CheckpointInfo, read_checkpoint
from rwm_lit.runs.run_folder import is_run
from rwm_lit.setup.prepare import prepare
from rwm_lit.setup.settings import Settings, having


def find_checkpoint(name: str) -> CheckpointInfo | None:
    """The checkpoint that a name stands for, or None if it names a model."""
    path = Path(name).expanduser()
    if (path / LAST).exists() or is_run(path):
        return CheckpointInfo.read(path / LAST)
    return CheckpointInfo.read(path) if path.is_file() or path.suffix == ".ckpt" else None


@dataclass(frozen=True)
class StoredPolicy:
    settings: Settings  # the run's, under the command line's
    checkpoint: CheckpointInfo | None

    @classmethod
    def open(cls, name: str, arguments: Sequence[str] = ()) -> "StoredPolicy":
        """Find the policy and merge its settings with the arguments. No weights are read."""
        if not (checkpoint := find_checkpoint(name)):
            settings = Settings([*arguments, f"--model.backbone.name={name}"])
            settings.adopt(None)
            return cls(settings, None)
        stored = checkpoint.settings
        # A checkpoint never decides what is imported: someone else may have made it.
        imports = any(stored.get(f"data.env.{key}") for key in ("task", "arguments"))
        imports |= ":" in stored["data.env.name"]
        left_out = having(Role.LOCAL, stored) + [k for k in stored if imports and "data.env." in k]
        settings = Settings(arguments, {k: v for k, v in stored.items() if k not in left_out})
        if imports and settings.flat["data.env.name"] != stored["data.env.name"]:
            raise UserError(
                f"{checkpoint.path} names code to load for {stored['data.env.name']}; "
                "if you trust it, give its settings yourself with --config"
            )
        for key in having(Role.POLICY, stored):
            if settings.flat[key] != stored[key]:
                raise UserError(
                    f"{key} is {settings.flat[key]!r}, but {checkpoint.path} has {stored[key]!r}"
                )
        settings.adopt(checkpoint.conventions)
        return cls(settings, checkpoint)

    def load(self) -> tuple[PolicySpec, Policy]:
        """Load the actor alone, for sampling."""
        settings, agent, checkpoint = self.settings, self.settings.model, self.checkpoint
        on_gpu = settings.config.trainer.accelerator != "cpu" and torch.cuda.is_available()
        machine = Machine(torch.device("cuda" if on_gpu else "cpu"))
        spec = prepare(
            agent, settings.datamodule.mix, settings.conventions, machine, training=False
        )
        stored = read_checkpoint(checkpoint.path)["state_dict"] if checkpoint else {}
        weights = {k.removeprefix("actor."): w for k, w in stored.items() if k.startswith("actor.")}
        actor = load_actor(agent.backbone, spec.family, spec.plan, spec.chat.banned_ids, weights)
        return spec, spec.with_actor(actor, agent.seed, iteration=0)
