"""A policy as the commands name it: a run folder, a checkpoint, or a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from rwm_lit.checkpoint import LAST, POLICY_SETTINGS, Header, read_checkpoint
from rwm_lit.errors import UserError
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Machine
from rwm_lit.models.team import load_alone
from rwm_lit.run_folder import is_run
from rwm_lit.settings import Settings

# These belong to the machine or to the protocol, and not to the policy.
NOT_INHERITED = (
    "trainer.",
    "data.simulators.",
    "model.engine.",
    "model.sampling.val_",
    "model.backbone.precision",
)


def find_checkpoint(name: str) -> Header | None:
    """None for the name or folder of a model."""
    path = Path(name).expanduser()
    if (path / LAST).exists() or is_run(path):
        return Header.read(path / LAST)
    return Header.read(path) if path.is_file() or path.suffix == ".ckpt" else None


@dataclass(frozen=True)
class LocalPolicy:
    settings: Settings  # the run's, under the command line's
    checkpoint: Header | None

    @classmethod
    def open(cls, name: str, arguments: Sequence[str] = ()) -> "LocalPolicy":
        """Reads no weights."""
        if not (checkpoint := find_checkpoint(name)):
            settings = Settings([*arguments, f"--model.backbone.name={name}"])
            settings.adopt(None)
            return cls(settings, None)
        stored = checkpoint.settings
        # A checkpoint never decides what is imported: someone else may have made it.
        imports = any(stored.get(f"data.env.{key}") for key in ("task", "arguments"))
        imports |= ":" in stored["data.env.name"]
        left_out = (*NOT_INHERITED, *(["data.env."] if imports else []))
        settings = Settings(
            arguments, {k: v for k, v in stored.items() if not k.startswith(left_out)}
        )
        if imports and settings.flat["data.env.name"] != stored["data.env.name"]:
            raise UserError(
                f"{checkpoint.path} names code to load for {stored['data.env.name']}; "
                "if you trust it, give its settings yourself with --config"
            )
        for key in POLICY_SETTINGS:
            if settings.flat[key] != stored[key]:
                raise UserError(
                    f"{key} is {settings.flat[key]!r}, but {checkpoint.path} has {stored[key]!r}"
                )
        settings.adopt(checkpoint.conventions)
        return cls(settings, checkpoint)

    def load(self) -> Actor:
        """The actor alone, for sampling. It also prepares the settings' agent."""
        agent, checkpoint = self.settings.model, self.checkpoint
        on_gpu = self.settings.config.trainer.accelerator != "cpu" and torch.cuda.is_available()
        machine = Machine(torch.device("cuda" if on_gpu else "cpu"))
        agent.prepare(self.settings.datamodule.mix, machine, training=False)
        stored = read_checkpoint(checkpoint.path)["state_dict"] if checkpoint else {}
        weights = {k.removeprefix("actor."): w for k, w in stored.items() if k.startswith("actor.")}
        banned = agent.chat.banned_ids
        return load_alone(agent.backbone, agent.family, agent.plan, banned, weights)
