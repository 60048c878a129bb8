"""From a trained policy to a folder that plain transformers loads."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor
from transformers import AutoModelForImageTextToText, GenerationConfig

from rwm_lit.config import SamplingConfig
from rwm_lit.errors import UserError
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.conventions import EXPORTED
from rwm_lit.models.lora import merge_adapters
from rwm_lit.models.networks import Actor
from rwm_lit.rollout.batching import Batcher, Rollout
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import Demonstrator
from rwm_lit.rollout.policy import PolicySpec
from rwm_lit.rollout.runner import EpisodeRunner
from rwm_lit.runs.checkpoint import CheckpointInfo

EXPORTED_RUN, PARTIAL = "run.json", ".rwm_lit-partial"
TOLERANCE = 0.01  # nats, for any one token; merging in fp32 rounds far less


def export_policy(
    actor: Actor, spec: PolicySpec, sampling: SamplingConfig, info: CheckpointInfo, out: Path
) -> float:
    """Write and check the folder, and return the largest difference in log-probability.

    Nothing is left at `out` if the check fails. The actor's weights are released.
    """
    runner = EpisodeRunner(next(iter(spec.contexts.values())), np.random.default_rng(0), "train")
    budget = spec.plan.token_budget
    rollout = Rollout(play([runner], Demonstrator(single_turn=True)), ImageCache(actor, budget))
    with torch.no_grad():
        (batch,) = Batcher.of(actor, budget, rollout).batches()
        ours = actor.distribution(actor.states(batch), temperature=1.0)
    with _scratch_folder(out) as folder:
        _save(actor, spec, sampling, folder)
        run = {"iteration": info.iteration, "curve": info.curve, **asdict(info.provenance)}
        (folder / EXPORTED_RUN).write_text(json.dumps(run, indent=1), encoding="utf-8")
        allowed = actor.ban == 0
        del actor.model  # to make room for the exported one
        theirs = _plain_logits(folder, spec, runner)[:, allowed].log_softmax(-1)
        gap = float((theirs - ours[:, allowed]).abs().max())
        if not gap <= TOLERANCE:
            raise UserError(f"the exported model's log-probabilities are off by {gap:.3g}")
        folder.replace(out)
    return gap


@contextmanager
def _scratch_folder(out: Path) -> Iterator[Path]:
    """A folder beside `out`. What a killed export left in any such folder here is removed."""
    for stale in out.parent.glob(f".*{PARTIAL}"):
        with suppress(Timeout, OSError), FileLock(stale / "lock", blocking=False):
            shutil.rmtree(stale)
    with (
        tempfile.TemporaryDirectory(PARTIAL, f".{out.name}-", out.parent) as scratch,
        FileLock(Path(scratch, "lock")),
    ):
        yield Path(scratch, "model")


def _save(actor: Actor, spec: PolicySpec, sampling: SamplingConfig, folder: Path) -> None:
    model, chat, heat = actor.model, spec.chat, sampling.val_temperature
    merge_adapters(model)
    # The model's own settings, such as top_k=1, are not those that it was trained under.
    model.generation_config = GenerationConfig(
        **({"do_sample": True, "temperature": heat, "top_k": 0} if heat else {}),
        max_new_tokens=sampling.val_max_reply_tokens,
        eos_token_id=chat.end_id,
        pad_token_id=chat.end_id,
        suppress_tokens=chat.banned_ids,
    )
    model.save_pretrained(folder)
    spec.family.save_processor(folder)
    (folder / EXPORTED).write_text(json.dumps(asdict(spec.conventions)), encoding="utf-8")
    for name, context in spec.contexts.items():
        prompts, briefing = context.prompts, "{briefing}" if context.largest.briefing else ""
        turns = [prompts.turn(index, briefing) for index in range(prompts.task.max_turns)]
        text = json.dumps(
            {"system": prompts.system, "turns": turns, "window": prompts.window}, indent=1
        )
        file = (
            "prompts.json"
            if len(spec.contexts) == 1
            else re.sub(r"[:/]", "_", f"prompts-{name}.json")
        )
        (folder / file).write_text(text, encoding="utf-8")


@torch.no_grad()
def _plain_logits(folder: Path, spec: PolicySpec, runner: EpisodeRunner) -> Tensor:
    """The logits before each token of the first reply, by transformers alone."""
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    processor = spec.family.processor_class.from_pretrained(folder)
    (turn,) = runner.episode.turns
    pictures, family = turn.observation.images, spec.family
    shown = [
        *({"type": "image"} for _ in pictures),
        {"type": "text", "text": turn.observation.text},
    ]
    system = [{"type": "text", "text": runner.prompts.system}]
    messages = [{"role": "system", "content": system}, {"role": "user", "content": shown}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    frames, options = [picture.frame for picture in pictures], {}
    square = family.image_size, family.image_size
    if any(x.shape[0] != x.shape[1] or family.size(x) != square for x in pictures):
        frames, options = list(map(family.scaled, pictures)), family.unscaled  # as its docs say
    inputs = processor(
        text=[text], images=frames or None, add_special_tokens=False, return_tensors="pt", **options
    )
    reply = torch.tensor([turn.reply.ids[:-1]], dtype=torch.long)
    additions = {
        "input_ids": reply,
        "attention_mask": reply * 0 + 1,
        "mm_token_type_ids": reply * 0,
    }
    for name in additions.keys() & inputs.keys():
        inputs[name] = torch.cat([inputs[name], additions[name]], dim=1)
    logits: Tensor = model(**inputs, use_cache=False).logits[0, -len(turn.reply.ids) :]
    return logits
