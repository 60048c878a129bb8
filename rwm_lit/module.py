"""The LightningModule: actor, critic and reference, and one PPO update an iteration."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from rwm_lit.algo.losses import Targets, explained_variance, policy_loss, value_loss
from rwm_lit.config import (
    AdvantageConfig,
    BackboneConfig,
    Natural,
    Positive,
    PPOConfig,
    RewardConfig,
    SamplingConfig,
    TraceFormat,
)
from rwm_lit.envs.task import Task
from rwm_lit.episode import Rollout
from rwm_lit.errors import UserError
from rwm_lit.experience import estimate, targets_of
from rwm_lit.models.chat import Chat
from rwm_lit.models.loading import compute_dtype, copy_weights, load_networks, open_family
from rwm_lit.models.memory import PAPER_MODEL_SIZE, check_fits, size_of
from rwm_lit.models.networks import Batch
from rwm_lit.models.tiny import TINY, Senses, senses_for
from rwm_lit.rollout.batching import Batcher
from rwm_lit.rollout.game import Game, Rules
from rwm_lit.rollout.play import play
from rwm_lit.seeding import Stream, generator
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts
from rwm_lit.trace.scripted import specimens

MAX_SKIPS = 3  # iterations in a row with a non-finite gradient

Terms = dict[str, Tensor]  # [generated tokens] each; the one called "objective" is minimized


class Agent(LightningModule):
    def __init__(
        self,
        actor_lr: Positive = 1e-6,
        critic_lr: Positive = 1e-5,
        trace: TraceFormat = "rwm",
        repeat_format: bool = True,
        backbone: BackboneConfig = BackboneConfig(),
        sampling: SamplingConfig = SamplingConfig(),
        rewards: RewardConfig = RewardConfig(),
        advantages: AdvantageConfig = AdvantageConfig(),
        ppo: PPOConfig = PPOConfig(),
        dense_rewards: Sequence[str] = (),
        seed: Natural = 0,
    ) -> None:
        """A vision-language agent that learns by multi-turn PPO.

        Args:
            actor_lr: The actor's learning rate.
            critic_lr: The critic's learning rate.
            trace: The fields of a reply.
            repeat_format: Explain the format on every turn, and not only in the opening.
            dense_rewards: The rewards that callbacks must add to every turn.
            seed: Decides the mini-batches.
        """
        super().__init__()
        self.automatic_optimization = False
        self.rates = {"actor": actor_lr, "critic": critic_lr}
        self.form, self.repeat_format = FORMATS[trace], repeat_format
        self.backbone, self.sampling, self.rewards = backbone, sampling, rewards
        self.advantages, self.ppo = advantages, ppo
        self.dense_rewards, self.seed = dense_rewards, seed
        self.iteration = 0  # finished updates; `global_step` counts both optimizers' steps
        self._skips = 0

    def prepare(
        self,
        task: Task,
        device: torch.device,
        senses: Senses | None = None,
        all_formats: bool = False,
    ) -> None:
        """Everything that can fail before weights load. `senses` comes from a checkpoint."""
        self._compute_dtype = compute_dtype(self.backbone, device)
        if known_size := PAPER_MODEL_SIZE.get(self.backbone.name):
            check_fits(self.backbone, known_size, self._compute_dtype, device)
        gamma = self.advantages.turn_gamma
        self._turn_gamma = task.turn_gamma if gamma is None else gamma
        prompts = Prompts(task, self.form, self.repeat_format)
        texts, frames = specimens(prompts, FORMATS.values() if all_formats else [self.form])
        self.senses = (senses or senses_for(texts, frames)) if self.backbone.name == TINY else None
        self.family = open_family(self.backbone, task.size, self.senses)
        check_fits(self.backbone, size_of(self.family), self._compute_dtype, device)
        self.rules = Rules(prompts, Chat(self.family), self.rewards)
        self.rules.chat.verify(prompts.opening, prompts.turn(0), texts[-1])

    def configure_model(self) -> None:
        if not hasattr(self, "actor"):
            banned, dtype = self.rules.chat.banned_ids, self._compute_dtype
            self.actor, self.critic, self.reference = load_networks(
                self.backbone, self.family, banned, dtype, self.ppo.value_scale
            )

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [
            torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], fused=True)
            for network in (self.actor, self.critic)
        ]

    def start_from_actor(self) -> None:
        """After a warm start, the reference and the critic begin where the actor stands."""
        copy_weights(self.actor, self.reference)
        copy_weights(self.actor, self.critic)

    def play(self, games: Sequence[Game], validation: bool = False) -> Rollout:
        sampling = self.sampling
        temperature = sampling.val_temperature if validation else sampling.temperature
        limit = sampling.val_max_reply_tokens if validation else sampling.max_reply_tokens
        return play(self.actor, self.rules, games, temperature, limit, self.backbone.token_budget)

    def training_step(self, rollout: Rollout) -> None:
        batcher = Batcher.of(self.actor, self.backbone.token_budget, rollout)
        estimates = estimate(
            rollout, batcher, self.critic, self.reference, self.sampling.temperature
        )
        targets = targets_of(
            rollout, estimates, self.dense_rewards, self.advantages, self._turn_gamma
        )

        history: defaultdict[str, list[float]] = defaultdict(list)
        for members in self._mini_batches(len(rollout.episodes)):
            for role, terms in ("actor", self.actor_terms), ("critic", self.critic_terms):
                with rollout.stopwatch(f"{role}_update"):
                    means = self.accumulate(terms, batcher, members, targets) | self._step(role)
                for name, mean in means.items():
                    history[name].append(mean)

        self._count_skips(any(history["skipped/actor"] + history["skipped/critic"]))
        self.iteration += 1
        metrics = {name: fmean(means) for name, means in history.items()}
        metrics["policy/sampler_gap"] = history["policy/log_prob_shift"][0]  # before any step
        metrics["policy/kl"] = estimates.kl.mean().item()
        metrics["critic/explained_variance"] = explained_variance(targets).item()
        self.report(metrics)

    def actor_terms(self, batch: Batch, targets: Targets) -> Terms:
        log_probs, entropy = self.actor(batch, self.sampling.temperature)
        loss, clipped = policy_loss(log_probs, targets, self.ppo.clip)
        return {
            "objective": loss - self.ppo.entropy_weight * entropy,
            "loss/policy": loss,
            "policy/entropy": entropy,
            "policy/clip_fraction": clipped,
            "policy/log_prob_shift": (log_probs - targets.log_probs).abs(),
        }

    def critic_terms(self, batch: Batch, targets: Targets) -> Terms:
        loss = value_loss(self.critic(batch), targets, self.ppo.value_clip)
        return {"objective": loss, "loss/value": loss}

    def accumulate(
        self,
        terms_of: Callable[[Batch, Targets], Terms],
        batcher: Batcher,
        members: Sequence[int],
        targets: Targets,
    ) -> dict[str, float]:
        """Gradients of the mean over a mini-batch's tokens, however it is cut into passes."""
        tokens, sums = batcher.generated(members), defaultdict[str, Any](float)
        for batch in batcher.batches(members):
            terms = terms_of(batch, targets[batch.slots])
            self.manual_backward(terms.pop("objective").sum() / tokens)
            for name, term in terms.items():
                sums[name] += term.detach().sum()
        return {name: float(total) / tokens for name, total in sums.items()}

    def report(self, metrics: Mapping[str, float]) -> None:
        """Log at the PPO iteration, and show the numbers to callbacks that monitor them."""
        self.trainer.callback_metrics.update(
            {k: torch.tensor(float(v)) for k, v in metrics.items()}
        )
        for logger in self.loggers:
            logger.log_metrics(dict(metrics), step=self.iteration)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Everything but the frozen weights that the pretrained model supplies."""
        supplied = self._supplied_weights()
        return {k: v for k, v in super().state_dict(*args, **kwargs).items() if k not in supplied}

    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        shapes = {name: tensor.shape for name, tensor in self.state_dict().items()}
        stored = {name: tensor.shape for name, tensor in state_dict.items()}
        if different := {name for name, _ in shapes.items() ^ stored.items()}:
            raise UserError(f"the checkpoint does not fit this model at {min(different)}")
        return super().load_state_dict(state_dict, strict=False)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(iteration=self.iteration, senses=self.senses, skips=self._skips)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.iteration, self._skips = checkpoint["iteration"], checkpoint["skips"]

    def _mini_batches(self, episodes: int) -> list[list[int]]:
        rng, size = generator(self.seed, Stream.MINI_BATCHES, self.iteration), self.ppo.mini_batch
        orders = [rng.permutation(episodes).tolist() for _ in range(self.ppo.epochs)]
        return [order[i : i + size] for order in orders for i in range(0, episodes, size)]

    def _step(self, role: str) -> dict[str, float]:
        optimizer = self.optimizers()[list(self.rates).index(role)]  # type: ignore[index]
        (group,) = optimizer.param_groups
        fallen = min(1.0, self.iteration / self.ppo.decay_iterations)
        # Set on every step, or the checkpoint's values would beat the config's on a resume.
        group["lr"] = self.rates[role] * (1 - fallen * (1 - self.ppo.final_lr_share))
        group["weight_decay"] = self.ppo.weight_decay
        norm = nn.utils.clip_grad_norm_(group["params"], self.ppo.max_grad_norm)
        finite = bool(norm.isfinite())
        if finite:
            optimizer.step()
        optimizer.zero_grad()
        return {
            f"lr/{role}": group["lr"],
            f"grad_norm/{role}": float(norm),
            f"skipped/{role}": not finite,
        }

    def _count_skips(self, skipped: bool) -> None:
        self._skips = self._skips + 1 if skipped else 0
        if self._skips >= MAX_SKIPS:
            raise UserError(
                f"gradients were not finite in {MAX_SKIPS} iterations in a row, and no such update "
                "was applied; resume with a lower model.actor_lr and model.critic_lr"
            )

    def _supplied_weights(self) -> set[str]:
        if self.backbone.name == TINY:
            return set()
        frozen = {id(p) for p in self.actor.parameters() if not p.requires_grad}
        return {k for k, p in self.named_parameters(remove_duplicate=False) if id(p) in frozen}
