"""The LightningModule: the networks, their losses, and one PPO iteration."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from statistics import fmean
from typing import Annotated, Any

import torch
from lightning import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from rwm_lit.algo.losses import Targets, explained_variance, policy_loss, value_loss
from rwm_lit.config import (
    DEFINES_WEIGHTS,
    AdvantageConfig,
    BackboneConfig,
    EngineConfig,
    GroundingConfig,
    Natural,
    Positive,
    PPOConfig,
    RewardConfig,
    Role,
    SamplingConfig,
    ScorerConfig,
    TraceFormat,
    Window,
)
from rwm_lit.errors import UserError
from rwm_lit.models.actor_critic import ActorCritic
from rwm_lit.models.blocks import abandon_pass, sharded_like
from rwm_lit.models.networks import Batch
from rwm_lit.models.sources import source_of
from rwm_lit.rewards.base import check_finite
from rwm_lit.rollout.batching import Batcher, Rollout
from rwm_lit.rollout.policy import Policy, PolicySpec
from rwm_lit.trace.formats import format_of
from rwm_lit.training.belief_values import BeliefValues
from rwm_lit.training.grounding import AuxiliaryLoss, auxiliary_losses
from rwm_lit.training.learner import Learner, mini_batches
from rwm_lit.training.lookahead import look_ahead
from rwm_lit.training.targets import Estimates, compute_targets, per_token, sampled_log_probs
from rwm_lit.utils import distributed
from rwm_lit.utils.offload import Offloaded
from rwm_lit.utils.out_of_memory import retrying
from rwm_lit.utils.seeding import Stream, generator

MAX_SKIPS = 3  # iterations in a row with a non-finite gradient

Terms = dict[str, Tensor]  # [generated tokens] each; the one called "objective" is minimized


class Agent(LightningModule):
    def __init__(
        self,
        actor_lr: Positive = 1e-6,
        critic_lr: Positive = 1e-5,
        trace: Annotated[TraceFormat, Role.POLICY | Role.FIXED | Role.METHOD] = "rwm",
        fields: Annotated[list[str] | None, Role.POLICY | Role.FIXED | Role.WARM_START] = None,
        prompts: Annotated[str | None, DEFINES_WEIGHTS] = None,
        repeat_format: Annotated[bool, DEFINES_WEIGHTS] = True,
        window: Annotated[Window | None, Role.WARM_START] = None,
        backbone: BackboneConfig = BackboneConfig(),
        engine: EngineConfig = EngineConfig(),
        sampling: SamplingConfig = SamplingConfig(),
        rewards: RewardConfig = RewardConfig(),
        advantages: AdvantageConfig = AdvantageConfig(),
        ppo: PPOConfig = PPOConfig(),
        grounding: GroundingConfig = GroundingConfig(),
        seed: Annotated[Natural, Role.INCIDENTAL] = 0,
    ) -> None:
        """A vision-language agent that learns by multi-turn PPO.

        Args:
            actor_lr: The actor's learning rate.
            critic_lr: The critic's learning rate.
            trace: The fields of a reply.
            fields: The fields of a reply, in place of those of `trace`. The last is `answer`.
            prompts: A file of prompt templates, in place of the built-in ones of the same names.
            repeat_format: Explain the format on every turn, and not only in the system prompt.
            window: The most turns in the context. A full one starts anew from its last turn.
            seed: Decides the mini-batches.
        """
        super().__init__()
        self.automatic_optimization = False
        self.rates = {"actor": actor_lr, "critic": critic_lr}
        self.form, self.repeat_format, self.window = format_of(trace, fields), repeat_format, window
        self.prompts, self.scorer = prompts, ScorerConfig()  # the latter is set to SCR's
        self.backbone, self.engine, self.sampling = backbone, engine, sampling
        self.rewards, self.advantages, self.ppo = rewards, advantages, ppo
        self.grounding, self.seed = grounding, seed
        self.iteration = 0  # finished updates; `global_step` counts both optimizers' steps
        self._skips, self._belief_values = 0, BeliefValues()

    def training_step(self, rollout: Rollout) -> None:
        """One PPO iteration: roll out, reward, estimate, update.

        The `Rollouts` DataModule has rolled out, and the `Rewards` callback has paid each turn.
        """
        spec, config = self.spec, self.advantages
        with distributed.failing_together():
            check_finite(rollout.turns())
        metrics = look_ahead(rollout, self.policy(), config.lookahead) if config.lookahead else {}
        self.networks.release_sampler()
        batcher = Batcher.of(self.actor, spec.plan.token_budget, rollout)

        with self._reference_weights.on_device():
            estimates = self.estimate(rollout, batcher)
        targets = compute_targets(rollout, estimates, config, spec.contexts, self._belief_values)

        with rollout.timer("actor_update"):
            rng = generator(self.seed, Stream.GROUNDING, self.iteration)
            auxiliary = auxiliary_losses(
                rollout, self.grounding, self.scorer, spec.contexts, batcher, rng
            )
            metrics |= self.update("actor", self.actor_loss, batcher, targets, auxiliary)
        if self.critic:
            with rollout.timer("critic_update"):
                metrics |= self.update("critic", self.critic_loss, batcher, targets)
            metrics["critic/explained_variance"] = explained_variance(targets).item()
        if self.advantages.kl_weight:
            metrics["policy/kl"] = estimates.kl.mean().item()
        self._stop_if_diverged(metrics)
        self.iteration += 1
        self.report(metrics)

    def estimate(self, rollout: Rollout, batcher: Batcher) -> Estimates:
        """Each token's reference log-probability and value, where the advantages need them."""
        sampled = sampled_log_probs(rollout).to(batcher.device)
        reference, values = sampled, torch.zeros_like(sampled)
        if self.advantages.kl_weight:
            with rollout.timer("reference"):
                temperature = self.sampling.temperature
                reference = self.fitting(
                    self.reference,
                    partial(
                        per_token, lambda batch: self.reference(batch, temperature)[0], batcher
                    ),
                )
        if self.critic:
            with rollout.timer("values"):
                values = self.fitting(self.critic, partial(per_token, self.critic, batcher))
        return Estimates(sampled, reference, values)

    def update(
        self,
        role: str,
        loss: Callable[[Targets, Batch], Terms],
        batcher: Batcher,
        targets: Targets,
        auxiliary: Sequence[AuxiliaryLoss] = (),
    ) -> dict[str, float]:
        """Take one network through all mini-batches, and return its mean metrics.

        Neither update reads the other's network, so each has the device to itself.
        """
        learner, steps = self._learners[role], []
        optimizers: Any = self.optimizers()
        optimizer = optimizers[role == "critic"] if self.critic else optimizers

        def backpropagate(members: list[int], budget: int) -> dict[str, float]:
            tokens = batcher.generated(members)
            means = self.accumulate(
                partial(loss, targets), batcher.batches(members, budget), tokens
            )
            for name, weight, examples in auxiliary:
                means[f"loss/{name}"] = 0.0  # for a mini-batch that has no examples
                supervised, batches = (
                    partial(self.supervised_loss, name),
                    examples.batches(members, budget),
                )
                means |= self.accumulate(supervised, batches, tokens, weight)
            return means

        with learner.moments.on_device():
            for members in mini_batches(self.seed, self.iteration, len(batcher), self.ppo):
                means = self.fitting(getattr(self, role), partial(backpropagate, members))
                step = learner.step(optimizer, self.iteration)
                steps.append(means | {f"{name}/{role}": x for name, x in step.items()})
        metrics = {name: fmean(step[name] for step in steps) for name in steps[0]}
        if role == "actor":  # before the first step, trainer and sampler have the same weights
            metrics["policy/sampler_gap"] = steps[0]["policy/log_prob_shift"]
        return metrics

    def actor_loss(self, targets: Targets, batch: Batch) -> Terms:
        targets, bonus = targets[batch.token_indices], self.ppo.entropy_weight
        ids = torch.cat([batch.generated_ids[:, None], targets.alternatives], dim=1)
        scored, entropy = self.actor(batch, self.sampling.temperature, bonus > 0, ids)
        log_probs, lookahead = scored[:, 0], -(targets.preferences * scored[:, 1:]).sum(1)
        if not bonus:  # it is then only logged, and the sampled tokens give an estimate for free
            entropy = -targets.old_log_probs
        loss, clipped = policy_loss(log_probs, targets, self.ppo.clip)
        return {
            "objective": loss + lookahead - bonus * entropy,
            "loss/policy": loss,
            **({"loss/lookahead": lookahead} if self.advantages.lookahead else {}),
            "policy/entropy": entropy,
            "policy/clip_fraction": clipped,
            "policy/log_prob_shift": (log_probs - targets.old_log_probs).abs(),
        }

    def critic_loss(self, targets: Targets, batch: Batch) -> Terms:
        assert self.critic
        loss = value_loss(self.critic(batch), targets[batch.token_indices], self.ppo.value_clip)
        return {"objective": loss, "loss/value": loss}

    def supervised_loss(self, name: str, batch: Batch) -> Terms:
        loss = -self.actor(batch, temperature=1.0)[0]
        return {"objective": loss, f"loss/{name}": loss}

    def accumulate(
        self,
        loss: Callable[[Batch], Terms],
        batches: Iterable[Batch],
        tokens: int,
        weight: float = 1,
    ) -> dict[str, float]:
        """Backpropagate a loss's sum over a mini-batch, divided by its generated `tokens`."""
        sums = defaultdict[str, Any](float)
        for batch in batches:
            terms = loss(batch)
            objective = terms.pop("objective").sum() / tokens
            # FSDP takes the mean over ranks, where this wants the sum.
            self.manual_backward(weight * objective * distributed.world_size())
            for name, term in terms.items():
                sums[name] += term.detach().sum()
        return {name: float(distributed.all_reduce(total)) / tokens for name, total in sums.items()}

    def fitting[T](self, network: torch.nn.Module, passes: Callable[[int], T]) -> T:
        """Make passes of a network within a token budget, which is halved until they fit."""
        plan = self.spec.plan

        def shrink() -> bool:
            possible = abandon_pass(network) and plan.shrink_passes()
            self.networks.release_sampler()
            return possible

        return retrying(lambda: passes(plan.token_budget), shrink, together=True)

    def policy(self) -> Policy:
        """The present policy, to sample from. Every rank must call this."""
        return self.spec.with_actor(self.networks.sampler(), self.seed, self.iteration)

    def load_networks(self, spec: PolicySpec) -> None:
        """Load the weights into host memory. A warm start may follow, before `configure_model`."""
        scale = self.ppo.value_scale if self.advantages.uses_critic else None
        networks = ActorCritic(self.backbone, spec.family, spec.plan, spec.chat.banned_ids, scale)
        self.spec, self.networks, self.reference = spec, networks, networks.reference
        self.actor, self.critic = networks.actor, networks.critic
        self._base = source_of(self.backbone).fingerprint()

    def on_fit_start(self) -> None:
        self.spec.verify(self.networks.sampler(), self.backbone)

    def configure_model(self) -> None:
        self.networks.place(self.device_mesh["data_parallel"] if self.device_mesh else None)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        savings, shared = self.spec.plan.savings, self.networks.shared_weights()
        home = self.spec.plan.machine.device if savings.offload else None
        self._reference_weights = Offloaded(lambda: {*self.reference.parameters()} - shared, home)
        self._reference_weights.park()
        self._learners = {
            role: Learner(network, self.rates[role], self.ppo, savings.optimizer_bits, home)
            for role, network in (("actor", self.actor), ("critic", self.critic))
            if network is not None
        }
        return [learner.optimizer for learner in self._learners.values()]

    def report(self, metrics: Mapping[str, float]) -> None:
        """Log at the PPO iteration, and show the numbers to callbacks that monitor them."""
        tensors = {name: torch.tensor(float(x)) for name, x in metrics.items()}
        self.trainer.callback_metrics.update(tensors)
        for logger in self.loggers:
            logger.log_metrics(dict(metrics), step=self.iteration)

    @property
    def tensorboard(self) -> Any:
        return next(lg for lg in self.loggers if isinstance(lg, TensorBoardLogger)).experiment

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Everything but what the pretrained model supplies: frozen weights, or the reference."""
        supplied = () if source_of(self.backbone).from_scratch else self.networks.shared_weights()
        names = {k for k, p in self.named_parameters(remove_duplicate=False) if p in supplied}
        if self.networks.reference_is_base:
            names |= {f"reference.{name}" for name in self.reference.state_dict()}
        return {k: v for k, v in super().state_dict(*args, **kwargs).items() if k not in names}

    def places_for(self, stored: Mapping[str, Any]) -> Any:
        """The weights that a stored state goes into. It has a reference only if that is its own."""
        self.networks.reference_is_base = not any(k.startswith("reference.") for k in stored)
        return self.state_dict()

    @torch.no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        own = self.places_for(state_dict)
        if not self.critic:
            state_dict = {k: v for k, v in state_dict.items() if not k.startswith("critic.")}
        elif "critic.head.weight" not in state_dict:  # a new one starts from the stored actor
            head = {k: torch.zeros(w.shape) for k, w in own.items() if k.startswith("critic.head.")}
            body = (k for k in own if k.startswith("critic.model."))
            copied = {k: state_dict.get(k.replace("critic", "actor", 1), own[k]) for k in body}
            state_dict = {**head, **copied, **state_dict}
        shapes, stored = ({k: v.shape for k, v in state.items()} for state in (own, state_dict))
        if different := {name for name, _ in shapes.items() ^ stored.items()}:
            raise UserError(f"the checkpoint does not fit this model at {min(different)}")
        for name, weight in own.items():
            weight.copy_(sharded_like(weight, state_dict[name]))
        self.networks.release_sampler()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(iteration=self.iteration, skips=self._skips, base=self._base)
        checkpoint["belief_values"] = self._belief_values.state()
        checkpoint["conventions"] = asdict(self.spec.conventions)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.iteration, self._skips = checkpoint["iteration"], checkpoint["skips"]
        self._belief_values = BeliefValues(checkpoint.get("belief_values", ()))
        states = zip(self._learners.values(), checkpoint["optimizer_states"], strict=False)
        for learner, state in states:
            learner.restore(state)

    def _stop_if_diverged(self, metrics: Mapping[str, float]) -> None:
        skipped = any(metrics[f"skipped/{role}"] for role in self._learners)
        self._skips = self._skips + 1 if skipped else 0
        if self._skips >= MAX_SKIPS:
            raise UserError(
                f"gradients were not finite in {MAX_SKIPS} iterations in a row, and no such update "
                "was applied; resume with a lower model.actor_lr and model.critic_lr"
            )
