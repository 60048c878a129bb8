"""From a trained policy to a folder that plain transformers loads."""

import json
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor
from transformers import AutoModelForImageTextToText, GenerationConfig

from rwm_lit.config import BackboneConfig, SamplingConfig
from rwm_lit.errors import UserError
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.chat_templates import render
from rwm_lit.models.conventions import EXPORTED
from rwm_lit.models.family import PER_TOKEN
from rwm_lit.models.lora import merge_adapters, save_adapter
from rwm_lit.models.networks import Actor
from rwm_lit.models.packed_family import PackedFamily
from rwm_lit.models.processors import load_processor
from rwm_lit.models.sources import Source, source_of
from rwm_lit.rollout.batching import Batcher, Rollout
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import Demonstrator
from rwm_lit.rollout.policy import PolicySpec
from rwm_lit.rollout.runner import EpisodeRunner
from rwm_lit.runs.checkpoint import CheckpointInfo

EXPORTED_RUN, PARTIAL = "run.json", ".rwm_lit-partial"
TOLERANCE = 0.01  # nats, for any one token; merging in fp32 rounds far less


@dataclass(frozen=True)
class Form:
    adapter: bool = False  # a PEFT adapter, in place of merged weights
    dtype: torch.dtype = torch.float32


class Distance(NamedTuple):
    """From the trained policy, in nats, over the tokens of one reply."""

    largest: float  # difference in any log-probability
    kl: float  # a token


def export_policy(
    actor: Actor,
    spec: PolicySpec,
    backbone: BackboneConfig,
    sampling: SamplingConfig,
    info: CheckpointInfo,
    out: Path,
    form: Form,
) -> Distance:
    """Write and check the folder. Nothing is left at `out` if the check fails.

    The actor's weights are released.
    """
    runner = EpisodeRunner(next(iter(spec.contexts.values())), np.random.default_rng(0), "train")
    budget, source = spec.plan.token_budget, source_of(backbone)
    rollout = Rollout(play([runner], Demonstrator(single_turn=True)), ImageCache(actor, budget))
    with torch.no_grad():
        (batch,) = Batcher.of(actor, budget, rollout).batches()
        allowed = actor.ban == 0
        ours = actor.distribution(actor.logits(actor.states(batch)), temperature=1.0)[:, allowed]
    with _scratch_folder(out) as folder:
        _save_weights(actor, source, form, folder)
        _save_rest(spec, source, sampling, folder)
        del actor.model  # to make room for the exported one
        theirs = _plain_logits(folder, spec, runner, form)[:, allowed].float().log_softmax(-1)
        kl = (ours.exp() * (ours - theirs)).sum(1).mean().clamp(min=0)
        distance = Distance(float((theirs - ours).abs().max()), float(kl))
        # bf16 rounds the weights, and QLoRA's adapter was trained over rounded ones.
        rounded = form.dtype != torch.float32 or (form.adapter and backbone.nf4)
        if not distance.largest <= (math.inf if rounded else TOLERANCE):
            raise UserError(f"the exported model's log-probabilities are off by {distance[0]:.3g}")
        run = {"iteration": info.iteration, "curve": info.curve, **asdict(info.provenance)}
        run["distance"] = distance._asdict()
        if rounded:  # its scores are not the run's
            run["facts"]["export"] = "an adapter" * form.adapter or "bf16"
        (folder / EXPORTED_RUN).write_text(json.dumps(run, indent=1), encoding="utf-8")
        folder.replace(out)
    return distance


def check_adapter(backbone: BackboneConfig) -> None:
    if not backbone.lora_rank or backbone.train_vision or source_of(backbone).from_scratch:
        raise UserError("this run trained more than an adapter; export it without --adapter")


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


def _save_weights(actor: Actor, source: Source, form: Form, folder: Path) -> None:
    model = actor.model
    if form.adapter and not model.on_base_weights:
        raise UserError("this run's base holds an earlier adapter; export it without --adapter")
    if not form.adapter:
        merge_adapters(model)
    for weight in model.parameters():
        weight.data = weight.data.to(form.dtype)
    if form.adapter:
        base = Path(source.base.name).expanduser()
        name = str(base.resolve()) if base.is_dir() else source.base.name
        save_adapter(model, actor.family, source.backbone.lora_rank or 0, name, folder)
    else:
        model.generation_config = GenerationConfig()  # the model's own may not even be valid
        model.save_pretrained(folder)


def _save_rest(spec: PolicySpec, source: Source, sampling: SamplingConfig, folder: Path) -> None:
    chat, heat = spec.chat, sampling.val_temperature
    # The model's own settings, such as top_k=1, are not those that it was trained under.
    GenerationConfig(
        **({"do_sample": True, "temperature": heat, "top_k": 0} if heat else {}),
        max_new_tokens=sampling.val_max_reply_tokens,
        eos_token_id=chat.end_id,
        pad_token_id=chat.end_id,
        suppress_tokens=chat.banned_ids,
    ).save_pretrained(folder)
    spec.family.save_processor(folder, source.processor_files())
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
def _plain_logits(folder: Path, spec: PolicySpec, runner: EpisodeRunner, form: Form) -> Tensor:
    """The logits before each token of the first reply, by transformers alone."""
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=form.dtype)
    processor = load_processor(folder, model.config)
    (turn,) = runner.episode.turns
    pictures, family = turn.observation.images, spec.family
    text = render(processor, runner.prompts.system, [turn.observation.text], len(pictures))
    frames, options = [picture.frame for picture in pictures], {}
    resizes = isinstance(family, PackedFamily)  # its saved processor scales a square frame
    if (
        any(x.shape[0] != x.shape[1] or family.size(x) != family.probe_size for x in pictures)
        or not resizes
    ):
        frames, options = list(map(family.scaled, pictures)), family.unscaled  # as its docs say
    bos = processor.tokenizer.bos_token
    options = options | {"add_special_tokens": not (bos and text.startswith(bos))}
    inputs = processor(text=[text], images=frames or None, return_tensors="pt", **options).to(
        form.dtype
    )
    reply = torch.tensor([turn.reply.ids[:-1]], dtype=torch.long)
    additions = dict.fromkeys(PER_TOKEN, reply * 0) | {
        "input_ids": reply,
        "attention_mask": reply * 0 + 1,
    }
    for name in additions.keys() & inputs.keys():
        inputs[name] = torch.cat([inputs[name], additions[name]], dim=1)
    logits: Tensor = model(**inputs, use_cache=False).logits[0, -len(turn.reply.ids) :]
    return logits
