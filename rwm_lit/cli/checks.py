"""The doctor's checks. Each returns what it found, or raises a `UserError` that gives the fix."""

import math
import platform
import reprlib
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib import metadata

import numpy as np
import torch
from packaging.requirements import Requirement
from PIL import Image

from rwm_lit.config import RewardConfig
from rwm_lit.errors import UserError
from rwm_lit.models.sources import source_of
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.runs.run_folder import check_room
from rwm_lit.setup.trainer import FitCLI
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts

SHOWN_PACKAGES = "torch", "transformers", "lightning", "gymnasium", "peft"


def versions() -> str:
    for needed in map(Requirement, metadata.requires("rwm_lit") or []):
        if needed.marker is None:
            found = next((d.version for d in metadata.distributions(name=needed.name)), None)
            if not (found and needed.specifier.contains(found, prereleases=True)):
                raise UserError(
                    f"{needed.name} is {found or 'missing'}; run: pip install '{needed}'"
                )
    packages = (f"{name} {metadata.version(name)}" for name in SHOWN_PACKAGES)
    return ", ".join([f"Python {platform.python_version()}", *packages])


def gpu() -> str:
    if torch.cuda.is_available():
        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        return ", ".join(f"{card.name} ({card.total_memory / 1e9:.0f} GB)" for card in cards)
    if shutil.which("nvidia-smi") and not subprocess.call(
        ["nvidia-smi"], stdout=subprocess.DEVNULL
    ):
        raise UserError(
            f"there is an NVIDIA GPU, but torch {torch.__version__} cannot use it; check "
            "$CUDA_VISIBLE_DEVICES, and install a CUDA build of torch that suits the driver"
        )
    return "none, so runs use the CPU"


class _Unchecked(FitCLI):
    def after_instantiate_classes(self) -> None:
        """`Checks` runs these steps itself, and reports each."""


class Checks:
    """The checks of one config, in order. Each needs those before it."""

    def __init__(self, options: Sequence[str]) -> None:
        self._options = options

    def config(self) -> str:
        self._run = _Unchecked(self._options)
        self._run.check_run()
        self._agent, self._data = self._run.model, self._run.datamodule
        trainer, ppo = self._run.config.trainer, self._agent.ppo
        batches = math.ceil(self._data.episodes / ppo.mini_batch) * ppo.epochs
        return (
            f"{trainer.max_epochs} iterations of {self._data.episodes} episodes, each updating on "
            f"{batches} mini-batches of up to {min(ppo.mini_batch, self._data.episodes)}"
        )

    def environment(self) -> str:
        found, levels, _ = [], self._data.val_levels, self._data.val_baselines
        for task in self._data.mix.tasks.values():
            prompts, rng = Prompts(task, FORMATS["answer"], False), np.random.default_rng(0)
            (episode,) = play(
                [TextRunner(prompts, RewardConfig(), rng, "train")], ScriptedPlayer("random")
            )
            count, start = (
                sum(level.task == task.name for level in levels),
                episode.turns[0].observation,
            )
            found.append(f"{task.name}, {task.max_turns} turns, {count} validation levels")
            found += [f"it says {reprlib.repr(start.briefing)}"] * bool(start.briefing)
            for picture in start.images:
                with tempfile.NamedTemporaryFile(
                    prefix="rwm_lit-", suffix=".png", delete=False
                ) as file:
                    Image.fromarray(picture.frame).save(file, "PNG")
                found.append(f"a frame of {picture.shape[1]}x{picture.shape[0]} is at {file.name}")
        return "; ".join(found)

    def judge(self) -> str:
        judge = self._run.config_init.judge
        judge.connect(self._data.mix.tasks)
        if not judge.maximum(self._data.mix.first):
            return "pays nothing"
        return f"{judge.endpoint.model} answers" if judge.reader == "llm" else "built in"

    def memory(self) -> str:
        """Plan the run's memory, which also reads the model's config and processor."""
        self._run.prepare_model()
        return f"{self._run.spec.plan}, of {self._run.machine.memory / 1e9:.0f} GB"

    def model(self) -> str:
        return source_of(self._agent.backbone).check_weights()

    def disk(self) -> str:
        return check_room(self._run.folder, self._run.spec.plan.disk_bytes)
