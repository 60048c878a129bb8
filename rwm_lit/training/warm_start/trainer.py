"""The warm start's supervised training loop."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rwm_lit.config import WarmStartConfig
from rwm_lit.episode import Episode
from rwm_lit.errors import UserError
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rewards.scr.scorer import Scorer, Transition
from rwm_lit.rollout.batching import Batcher, Rollout, TokenSequence, sequences_of
from rwm_lit.training.warm_start import perception
from rwm_lit.training.warm_start.dataset import Mixture, RandomPlayDataset
from rwm_lit.training.warm_start.demonstrations import Demonstration
from rwm_lit.training.warm_start.muon import BatchedMuon
from rwm_lit.training.warm_start.perception import FactProbe
from rwm_lit.utils import distributed
from rwm_lit.utils.out_of_memory import retrying

RISING_SHARE, FALLING_SHARE = 0.03, 0.4  # of the steps, for the learning rate
ATTRIBUTION_WEIGHT = 0.1
EPISODES_PER_QUESTION = 4  # attribution is easier to learn, so it gets fewer examples
DRAWS_PER_PERCEPTION_STEP = 3  # of `episodes` each, since its sequences are short
LATER_SHARE = 1 / 3  # of the rate, for the steps that follow those
KEPT_BYTES = 2**30  # of features


class SupervisedTrainer:
    """Trains the weights that require gradients, a step at a time. It can stop and go on.

    Every rank plays all of a step's episodes, and computes the gradients of its share.
    """

    def __init__(
        self,
        actor: Actor,
        mixture: Mixture,
        config: WarmStartConfig,
        seed: int,
        plan: Plan,
        demonstrations: Sequence[Demonstration] = (),
    ) -> None:
        self._actor, self._mixture, self._config = actor, mixture, config
        self._dataset = RandomPlayDataset(
            mixture.contexts, config, seed, actor.family, demonstrations
        )
        self._plan = plan
        with torch.random.fork_rng(devices=[]):  # starting several ranks resets torch's generator
            torch.default_generator.manual_seed(seed)
            self._probe = FactProbe(actor.family.text_config.hidden_size).to(actor.device)
        self._optimizers = _optimizers(actor, self._probe, config)
        self._features: dict[str, Tensor] = {}  # a frozen tower's, for episodes that come again
        self.step, self.steps = 0, config.perception_steps + config.steps

    def __iter__(self) -> Iterator[float]:
        """Yields each step's loss on replies."""
        config = self._config
        while self.step < self.steps:
            if (step := self.step - config.perception_steps) < 0:
                loss = retrying(self._perception_step, self._shrink)
                self._update(self.step, config.perception_steps, config.lr)
            else:
                after_perception = config.perception_steps > 0
                frozen = config.perception_blocks * after_perception
                with perception.first_blocks_frozen(self._actor, frozen):
                    loss = retrying(partial(self._reply_step, step), self._shrink)
                share = LATER_SHARE if after_perception else 1
                self._update(step, config.steps, config.lr * share)
            size = next((x.nbytes for x in self._features.values()), 1)
            while len(self._features) * size > (KEPT_BYTES if config.distinct_episodes else 0):
                self._features.popitem()
            yield sum(distributed.all_gather(loss))

    def state_dict(self) -> dict[str, Any]:
        """Everything that resuming needs, apart from the actor's weights."""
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

    def _perception_step(self) -> float:
        """Train the first blocks on beliefs. Every other step adds full replies and attribution."""
        actor, mixture, whole = self._actor, self._mixture, self.step % 2
        images, first = self._images(), self.step * DRAWS_PER_PERCEPTION_STEP
        draws = [
            self._dataset(first + i, single_turn=False) for i in range(DRAWS_PER_PERCEPTION_STEP)
        ]
        (kept, rng), beliefs, examples = draws[0], list[Episode](), list[TokenSequence]()
        for played, _ in draws[whole:]:
            for context, own in zip(mixture.contexts, played, strict=False):
                beliefs += perception.first_beliefs(own, context)
        rollouts = [Rollout(own, images) for own in [beliefs, *kept * whole]]
        for task, rollout in zip(mixture.scorers, rollouts[1:], strict=False):
            for scorer in mixture.scorers_at(self.step // 2, task):
                examples += [_attribution_example(scorer, e, rng, True) for e in rollout.episodes]
        parts: list[tuple[Batcher, Tensor | None]] = [
            *(
                (self._batcher(map(sequences_of, r.episodes), images), self._probe.labels(r))
                for r in rollouts
            ),
            (self._batcher(([example] for example in examples), images), None),
        ]
        batches = [(batch, labels) for batcher, labels in parts for batch in batcher.batches()]
        ids, total = torch.cat([batcher.generated_ids() for batcher, _ in parts]), 0.0
        blocks, vocabulary = self._config.perception_blocks, ids.unique()
        for batch, labels in batches:
            loss, states = perception.early_exit_loss(actor, batch, blocks, vocabulary)
            total += loss.item()
            if labels is not None:
                loss = loss + self._probe.cross_entropy(states, labels[batch.token_indices])
            (loss / len(ids)).backward()
        return total / len(ids)

    def _reply_step(self, step: int) -> float:
        config, mixture, images = self._config, self._mixture, self._images()
        formats = len(mixture.contexts) // len(mixture.scorers)
        draw = config.perception_steps * DRAWS_PER_PERCEPTION_STEP + step
        played, rng = self._dataset(draw, step < config.single_turn_share * config.steps)
        rollouts = [Rollout(episodes, images) for episodes in played]
        loss = self._learn_replies(rollouts)
        for task, rollout in zip(mixture.scorers, rollouts, strict=False):
            asked = rollout.episodes[:: max(1, EPISODES_PER_QUESTION // formats)]
            reused = bool(config.distinct_episodes)  # then first turns are too few
            for scorer in mixture.scorers_at(step, task):
                examples = [_attribution_example(scorer, e, rng, reused) for e in asked]
                self._learn_attribution(examples, images)
        return loss

    def _learn_replies(self, rollouts: list[Rollout]) -> float:
        actor, total = self._actor, 0.0
        tokens = sum(len(turn.reply.ids) for rollout in rollouts for turn in rollout.turns())
        for rollout in rollouts:
            labels = self._probe.labels(rollout)
            for batch in self._batcher(
                map(sequences_of, rollout.episodes), rollout.images
            ).batches():
                with actor.autocast():
                    states = actor.states(batch)
                    loss = -actor.score(states, batch.generated_ids, temperature=1.0)[0].sum()
                missed = self._probe(states, labels[batch.token_indices])
                ((loss + self._config.probe_weight * missed) / tokens).backward()
                total += loss.item()
        return total / tokens

    def _learn_attribution(self, examples: list[TokenSequence], images: ImageCache) -> None:
        questions = self._batcher(([example] for example in examples), images)
        for batch in questions.batches():
            loss = -self._actor(batch, temperature=1.0)[0].sum()
            (ATTRIBUTION_WEIGHT * loss / questions.generated()).backward()

    def _images(self) -> ImageCache:
        return ImageCache(self._actor, self._plan.token_budget, self._features)

    def _batcher(self, groups: Iterable[list[TokenSequence]], images: ImageCache) -> Batcher:
        own = set(distributed.local_part(range(len(listed := list(groups)))))
        return Batcher(self._actor, self._plan.token_budget, listed, images, own)

    def _shrink(self) -> bool:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        return self._plan.shrink_passes()

    def _update(self, step: int, steps: int, peak: float) -> None:
        """One optimizer step. Each stage has its own warm-up and decay."""
        distributed.sum_gradients([*self._actor.parameters(), *self._probe.parameters()])
        if not nn.utils.clip_grad_norm_(self._actor.parameters(), 1.0).isfinite():
            raise UserError(f"the warm start diverged at step {self.step}; lower warm_start.lr")
        rising = (step + 1) / (RISING_SHARE * steps)
        falling = (steps - step) / (FALLING_SHARE * steps)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = peak * min(1.0, rising, falling)
            optimizer.step()
            optimizer.zero_grad()
        self.step += 1


def _attribution_example(
    scorer: Scorer, episode: Episode, rng: np.random.Generator, any_turn: bool
) -> TokenSequence:
    """The scorer's question on two true descriptions, answered with the action between them."""
    turns = episode.turns[:1]
    if any_turn or scorer.config.history != "agnostic":  # it meets histories of every length
        turns = episode.turns[: rng.integers(len(episode.turns)) + 1]
    before, after, action = turns[-1].before, turns[-1].after, turns[-1].trace.action
    assert action is not None
    transition = Transition(before.description, after.description)
    return scorer.example(scorer.with_history(transition, turns, rng), action)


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
