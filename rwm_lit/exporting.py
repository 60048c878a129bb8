"""From a trained policy to a folder that plain transformers loads."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, GenerationConfig

from rwm_lit.conventions import EXPORTED
from rwm_lit.errors import UserError
from rwm_lit.models.networks import Actor
from rwm_lit.models.nf4 import NF4Linear
from rwm_lit.module import Agent
from rwm_lit.policy import LocalPolicy
from rwm_lit.rollout.batching import Batcher
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game
from rwm_lit.warm_start.lessons import pictured, random_play

TOLERANCE = 0.01  # nats, for any one token; merging in fp32 rounds far less


def export_policy(policy: LocalPolicy, out: Path) -> float:
    """Gives the largest difference in log-probability. Nothing is left at `out` if that fails."""
    actor, agent = policy.load(), policy.settings.model
    game = Game(next(iter(agent.rulebook.values())), np.random.default_rng(0), "train")
    budget = agent.plan.token_budget
    rollout = pictured(random_play([game], single_turn=True), Gallery(actor, budget))
    with torch.no_grad():
        (batch,) = Batcher.of(actor, budget, rollout).batches()
        ours = actor.distribution(actor.states(batch), temperature=1.0)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}-") as temporary:
        folder = Path(temporary, "model")
        _save(actor, agent, folder)
        allowed = actor.ban == 0
        del actor
        theirs = _plain_logits(folder, agent, game)[:, allowed].log_softmax(-1)
        gap = float((theirs - ours[:, allowed]).abs().max())
        if not gap <= TOLERANCE:
            raise UserError(f"the exported model's log-probabilities are off by {gap:.3g}")
        folder.replace(out)
    return gap


def _save(actor: Actor, agent: Agent, folder: Path) -> None:
    model, chat, sampling = actor.model, agent.chat, agent.sampling
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLayer):
            model.set_submodule(name, _merged(layer))
    # The model's own settings, such as top_k=1, are not those that it was trained under.
    model.generation_config = GenerationConfig(
        do_sample=True,
        temperature=sampling.val_temperature,
        top_k=0,
        max_new_tokens=sampling.val_max_reply_tokens,
        eos_token_id=chat.end_id,
        pad_token_id=chat.end_id,
        suppress_tokens=chat.banned_ids,
    )
    model.save_pretrained(folder)
    agent.family.save_processor(folder)
    (folder / EXPORTED).write_text(json.dumps(agent.conventions.plain()), encoding="utf-8")
    for name, rules in agent.rulebook.items():
        prompts, briefing = rules.prompts, "{briefing}" if rules.briefing else ""
        turns = [prompts.turn(index, briefing) for index in range(prompts.task.max_turns)]
        text = json.dumps(
            {"system": prompts.opening, "turns": turns, "window": agent.window}, indent=1
        )
        file = "prompts.json" if len(agent.rulebook) == 1 else f"prompts-{name}.json"
        (folder / file).write_text(text, encoding="utf-8")


def _merged(layer: Any) -> nn.Module:
    base = layer.base_layer
    linear: nn.Linear = base.widened() if isinstance(base, NF4Linear) else base
    linear.weight.data = linear.weight + layer.get_delta_weight("default")
    return linear


@torch.no_grad()
def _plain_logits(folder: Path, agent: Agent, game: Game) -> Tensor:
    """Before each token of the game's first reply, by transformers alone, from the raw frame."""
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    processor = agent.family.processor_class.from_pretrained(folder)
    (turn,) = game.episode.turns
    messages = [
        {"role": "system", "content": [{"type": "text", "text": game.prompts.opening}]},
        {
            "role": "user",
            "content": [{"type": "image"}, {"type": "text", "text": turn.observation.text}],
        },
    ]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    frame = turn.observation.image
    if frame.shape[0] != frame.shape[1]:  # a processor would keep its shape
        frame = agent.family.scaled(frame)
    inputs = processor(text=[text], images=[frame], add_special_tokens=False, return_tensors="pt")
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
