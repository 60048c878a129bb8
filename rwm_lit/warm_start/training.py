"""The warm start's loop."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from rwm_lit.config import WarmStartConfig
from rwm_lit.episode import Rollout
from rwm_lit.errors import UserError
from rwm_lit.models.networks import Actor
from rwm_lit.rollout.batching import Batcher, Row
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.warm_start.lessons import attribution_row, pictured
from rwm_lit.warm_start.probe import FactProbe
from rwm_lit.warm_start.supply import Supply
from rwm_lit.warm_start.syllabus import Syllabus

RISING_SHARE, FALLING_SHARE = 0.03, 0.4  # of the steps, for the learning rate
ATTRIBUTION_WEIGHT = 0.1
EPISODES_A_QUESTION = 4  # attribution is the easier lesson, so it gets fewer rows


class Course:
    """Trains the weights that require gradients, a step at a time. It can stop and go on."""

    def __init__(
        self,
        actor: Actor,
        syllabus: Syllabus,
        config: WarmStartConfig,
        seed: int,
        token_budget: int,
    ) -> None:
        self._actor, self._syllabus, self._config = actor, syllabus, config
        self._supply, self._budget = (
            Supply(syllabus.subjects, config, seed, actor.family),
            token_budget,
        )
        self._probe = FactProbe(actor.family.config.text_config.hidden_size).to(actor.device)
        self._optimizers = _optimizers(actor, self._probe, config)
        self.step = 0  # finished ones

    def __iter__(self) -> Iterator[float]:
        """Yields each step's loss on replies."""
        syllabus = self._syllabus
        formats = len(syllabus.subjects) // len(syllabus.scorers)
        while self.step < self._config.steps:
            gallery, (played, rng) = Gallery(self._actor, self._budget), self._supply(self.step)
            rollouts = [pictured(episodes, gallery) for episodes in played]
            loss = self._learn_replies(rollouts)
            for task, rollout in zip(syllabus.scorers, rollouts, strict=False):
                asked = rollout.episodes[:: max(1, EPISODES_A_QUESTION // formats)]
                reused = bool(self._config.distinct_episodes)  # then first turns are too few
                for scorer in syllabus.scorers_at(self.step, task):
                    rows = [attribution_row(scorer, e, gallery, rng, reused) for e in asked]
                    self._learn_attribution(rows, gallery)
            self._update()
            yield loss

    def state_dict(self) -> dict[str, Any]:
        """Without the actor's weights."""
        optimizers = [optimizer.state_dict() for optimizer in self._optimizers]
        return {"step": self.step, "probe": self._probe.state_dict(), "optimizers": optimizers}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.step = state["step"]
        self._probe.load_state_dict(state["probe"])
        for optimizer, stored in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(copy.deepcopy(stored))  # or it would hold the file open

    def _learn_replies(self, rollouts: list[Rollout]) -> float:
        actor, total = self._actor, 0.0
        tokens = sum(len(turn.reply.ids) for rollout in rollouts for turn in rollout.turns())
        for rollout in rollouts:
            labels = self._probe.labels(rollout)
            for batch in Batcher.of(actor, self._budget, rollout).batches():
                with actor.autocast():
                    states = actor.states(batch)
                    loss = -actor.score(states, batch.generated_ids, temperature=1.0)[0].sum()
                missed = self._probe(states, labels[batch.slots])
                ((loss + self._config.probe_weight * missed) / tokens).backward()
                total += loss.item()
        return total / tokens

    def _learn_attribution(self, rows: list[Row], gallery: Gallery) -> None:
        questions = Batcher(self._actor, self._budget, [rows], gallery.pictures())
        for batch in questions.batches():
            loss = -self._actor(batch, temperature=1.0)[0].sum()
            (ATTRIBUTION_WEIGHT * loss / questions.generated()).backward()

    def _update(self) -> None:
        config, step = self._config, self.step
        if not nn.utils.clip_grad_norm_(self._actor.parameters(), 1.0).isfinite():
            raise UserError(f"the warm start diverged at step {step}; lower warm_start.lr")
        rising = (step + 1) / (RISING_SHARE * config.steps)
        falling = (config.steps - step) / (FALLING_SHARE * config.steps)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = config.lr * min(1.0, rising, falling)
            optimizer.step()
            optimizer.zero_grad()
        self.step += 1


def _optimizers(
    actor: Actor, probe: FactProbe, config: WarmStartConfig
) -> list[torch.optim.Optimizer]:
    matrices: list[nn.Parameter] = []
    others = list(probe.parameters())
    for name, parameter in actor.named_parameters():
        # Muon is for hidden matrices; it leaves embeddings, heads and vectors to AdamW.
        hidden = parameter.ndim == 2 and "embed" not in name and "lm_head" not in name
        if parameter.requires_grad:
            (matrices if hidden and config.optimizer == "muon" else others).append(parameter)
    adamw = torch.optim.AdamW(others, weight_decay=0, fused=True)
    if not matrices:
        return [adamw]
    return [adamw, torch.optim.Muon(matrices, weight_decay=0, adjust_lr_fn="match_rms_adamw")]
