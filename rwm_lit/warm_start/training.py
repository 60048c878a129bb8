"""The warm start's loop."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rwm_lit.config import WarmStartConfig
from rwm_lit.episode import Episode, Rollout
from rwm_lit.errors import UserError
from rwm_lit.models.networks import Actor
from rwm_lit.rollout.batching import Batcher, Row
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.warm_start.lessons import attribution_row, pictured
from rwm_lit.warm_start.muon import BatchedMuon
from rwm_lit.warm_start.perception import (
    early_exit_loss,
    facts_loss,
    first_beliefs,
    first_blocks_frozen,
)
from rwm_lit.warm_start.probe import FactProbe
from rwm_lit.warm_start.supply import Supply
from rwm_lit.warm_start.syllabus import Syllabus

RISING_SHARE, FALLING_SHARE = 0.03, 0.4  # of the steps, for the learning rate
ATTRIBUTION_WEIGHT = 0.1
EPISODES_A_QUESTION = 4  # attribution is the easier lesson, so it gets fewer rows
DRAWS_A_PERCEPTION_STEP = 3  # of `episodes` each, since its rows are short
LATER_SHARE = 1 / 3  # of the rate, for the steps that follow those
KEPT_BYTES = 2**30  # of features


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
        self._features: dict[str, Tensor] = {}  # a frozen tower's, for episodes that come again
        self.step, self.steps = 0, config.perception_steps + config.steps

    def __iter__(self) -> Iterator[float]:
        """Yields each step's loss on replies."""
        config = self._config
        while self.step < self.steps:
            gallery = Gallery(self._actor, self._budget, self._features)
            if (step := self.step - config.perception_steps) < 0:
                loss = self._perception_step(gallery)
                self._update(self.step, config.perception_steps, config.lr)
            else:
                after_perception = config.perception_steps > 0
                with first_blocks_frozen(self._actor, config.perception_blocks * after_perception):
                    loss = self._reply_step(step, gallery)
                self._update(
                    step, config.steps, config.lr * (LATER_SHARE if after_perception else 1)
                )
            size = next((x.nbytes for x in self._features.values()), 1)
            while len(self._features) * size > (KEPT_BYTES if config.distinct_episodes else 0):
                self._features.popitem()
            yield loss

    def state_dict(self) -> dict[str, Any]:
        """Without the actor's weights."""
        return {
            "step": self.step,
            "probe": self._probe.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "features": self._features,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        state = copy.deepcopy(state)  # or it would hold the file open
        self.step, self._features = state["step"], state.get("features", {})
        self._probe.load_state_dict(state["probe"])
        for optimizer, stored in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(stored)

    def _perception_step(self, gallery: Gallery) -> float:
        """Every other step keeps its first draw whole, for the other fields, history and scorer."""
        actor, syllabus, whole = self._actor, self._syllabus, self.step % 2
        first = self.step * DRAWS_A_PERCEPTION_STEP
        draws = [self._supply(first + i, single_turn=False) for i in range(DRAWS_A_PERCEPTION_STEP)]
        (kept, rng), beliefs, rows = draws[0], list[Episode](), list[Row]()
        for played, _ in draws[whole:]:
            for rules, own in zip(syllabus.subjects, played, strict=False):
                beliefs += first_beliefs(own, rules)
        rollouts = [pictured(own, gallery) for own in [beliefs, *kept * whole]]
        for task, rollout in zip(syllabus.scorers, rollouts[1:], strict=False):
            for scorer in syllabus.scorers_at(self.step // 2, task):
                rows += [attribution_row(scorer, e, gallery, rng, True) for e in rollout.episodes]
        parts: list[tuple[Batcher, Tensor | None]] = [
            *((Batcher.of(actor, self._budget, r), self._probe.labels(r)) for r in rollouts),
            (Batcher(actor, self._budget, [rows], gallery.pictures()), None),
        ]
        batches = [(batch, labels) for batcher, labels in parts for batch in batcher.batches()]
        ids, total = torch.cat([batch.generated_ids for batch, _ in batches]), 0.0
        for batch, labels in batches:
            loss, states = early_exit_loss(
                actor, batch, self._config.perception_blocks, ids.unique()
            )
            total += loss.item()
            if labels is not None:
                loss = loss + facts_loss(self._probe, states, labels[batch.slots])
            (loss / len(ids)).backward()
        return total / len(ids)

    def _reply_step(self, step: int, gallery: Gallery) -> float:
        config, syllabus = self._config, self._syllabus
        formats = len(syllabus.subjects) // len(syllabus.scorers)
        draw = config.perception_steps * DRAWS_A_PERCEPTION_STEP + step
        played, rng = self._supply(draw, step < config.single_turn_share * config.steps)
        rollouts = [pictured(episodes, gallery) for episodes in played]
        loss = self._learn_replies(rollouts)
        for task, rollout in zip(syllabus.scorers, rollouts, strict=False):
            asked = rollout.episodes[:: max(1, EPISODES_A_QUESTION // formats)]
            reused = bool(config.distinct_episodes)  # then first turns are too few
            for scorer in syllabus.scorers_at(step, task):
                rows = [attribution_row(scorer, e, gallery, rng, reused) for e in asked]
                self._learn_attribution(rows, gallery)
        return loss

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

    def _update(self, step: int, steps: int, peak: float) -> None:
        """Each stage has a rise and fall of its own."""
        if not nn.utils.clip_grad_norm_(self._actor.parameters(), 1.0).isfinite():
            raise UserError(f"the warm start diverged at step {self.step}; lower warm_start.lr")
        rising = (step + 1) / (RISING_SHARE * steps)
        falling = (steps - step) / (FALLING_SHARE * steps)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = peak * min(1.0, rising, falling)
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
    return [adamw, BatchedMuon(matrices, weight_decay=0)]
