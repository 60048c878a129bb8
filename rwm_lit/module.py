"""The LightningModule: actor, critic and reference, and one PPO update an iteration."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from rwm_lit import ranks
from rwm_lit.algo.losses import Targets, explained_variance, policy_loss, value_loss
from rwm_lit.belief_values import BeliefValues
from rwm_lit.config import (
    AdvantageConfig,
    BackboneConfig,
    EngineConfig,
    GroundingConfig,
    PPOConfig,
    RewardConfig,
    SamplingConfig,
    TraceFormat,
    WarmStartConfig,
)
from rwm_lit.conventions import Conventions
from rwm_lit.envs.mix import Mix
from rwm_lit.envs.task import Task
from rwm_lit.episode import Rollout
from rwm_lit.errors import UserError
from rwm_lit.experience import Estimates, per_token, sampled_log_probs, targets_of
from rwm_lit.grounding import Lesson, lessons_of
from rwm_lit.learner import Learner
from rwm_lit.limits import Natural, Positive, Window
from rwm_lit.models.chat import Chat
from rwm_lit.models.loading import open_family, open_tiny
from rwm_lit.models.memory import Workload
from rwm_lit.models.networks import Batch
from rwm_lit.models.plan import Machine, make_plan
from rwm_lit.models.sharding import sharded_like
from rwm_lit.models.size import PAPER_MODEL, PAPER_SIZE, size_of
from rwm_lit.models.team import Team
from rwm_lit.models.tiny import TINY, senses_for, token_patterns
from rwm_lit.offload import Offloaded
from rwm_lit.records import KEPT_EPISODES
from rwm_lit.rollout.batching import Batcher
from rwm_lit.rollout.game import Game, Rules
from rwm_lit.rollout.play import play
from rwm_lit.seeding import Stream, generator
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts, read_templates, without_examples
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
        window: Window | None = None,
        backbone: BackboneConfig = BackboneConfig(),
        engine: EngineConfig = EngineConfig(),
        sampling: SamplingConfig = SamplingConfig(),
        rewards: RewardConfig = RewardConfig(),
        advantages: AdvantageConfig = AdvantageConfig(),
        ppo: PPOConfig = PPOConfig(),
        grounding: GroundingConfig = GroundingConfig(),
        dense_rewards: Sequence[str] = (),
        seed: Natural = 0,
    ) -> None:
        """A vision-language agent that learns by multi-turn PPO.

        Args:
            actor_lr: The actor's learning rate.
            critic_lr: The critic's learning rate.
            trace: The fields of a reply.
            repeat_format: Explain the format on every turn, and not only in the opening.
            window: The most turns in the context. A full one starts anew from its last turn.
            dense_rewards: The rewards that callbacks must add to every turn.
            seed: Decides the mini-batches.
        """
        super().__init__()
        self.automatic_optimization = False
        self.rates = {"actor": actor_lr, "critic": critic_lr}
        self.form, self.repeat_format, self.window = FORMATS[trace], repeat_format, window
        self.backbone, self.engine, self.sampling = backbone, engine, sampling
        self.rewards, self.advantages, self.ppo = rewards, advantages, ppo
        self.grounding, self.dense_rewards, self.seed = grounding, dense_rewards, seed
        self.iteration = 0  # finished updates; `global_step` counts both optimizers' steps
        self._skips, self.conventions, self._belief_values = 0, Conventions(), BeliefValues()

    def prompts_for(self, task: Task, warm_start: bool) -> Prompts:
        templates = self.conventions.prompts or read_templates()
        if warm_start and not self.conventions.prompts:
            templates = without_examples(templates)
        return Prompts(task, self.form, self.repeat_format, self.window, templates)

    def prepare(
        self,
        mix: Mix,
        machine: Machine,
        warm_start: WarmStartConfig = WarmStartConfig(),
        training: bool = True,
    ) -> None:
        """Everything that can fail before weights load. It completes `conventions`."""
        if self.backbone.name == PAPER_MODEL:
            least = Workload.least(training, self.advantages.uses_critic)
            make_plan(self.engine, self.backbone, PAPER_SIZE, least, machine)
        forms = FORMATS.values() if warm_start.shared else [self.form]
        new_tiny = self.backbone.name == TINY and not self.conventions.senses
        samples = {
            prompts: specimens(prompts, forms, task.sample_turns * new_tiny // task.max_turns or 1)
            for task in mix.tasks.values()
            for prompts in [self.prompts_for(task, warm_start.steps > 0)]
        }
        texts = [text for sample in samples.values() for text in sample.texts]
        frames = [frame for sample in samples.values() for frame in sample.frames]
        self.conventions = replace(self.conventions, prompts=next(iter(samples)).templates)
        if self.backbone.name == TINY:
            names = (name for actions in mix.actions.values() for name in actions.moves)
            patterns = self.conventions.token_patterns or token_patterns(names)
            senses = self.conventions.senses or senses_for(texts, frames, patterns)
            self.conventions = replace(self.conventions, token_patterns=patterns, senses=senses)
            self.family = open_tiny(self.backbone, mix.cells, senses, patterns)
        else:
            self.family = open_family(self.backbone, mix.cells)
        self.chat, self.rulebook = Chat(self.family), dict[str, Rules]()
        for prompts, sample in samples.items():
            self.chat.verify(prompts.opening, prompts.turn(0, sample.briefing), sample.texts[-1])
            self.rulebook[prompts.task.name] = Rules(
                prompts, self.chat, self.rewards, sample.briefing
            )
        self.family.verify_pixels(frames[0])
        self.make_plan(machine, warm_start.steps > 0, training)

    @property
    def max_reply_tokens(self) -> int:
        own = (rules.prompts.task.reply_tokens for rules in self.rulebook.values())
        return self.sampling.max_reply_tokens or max(own)

    def make_plan(self, machine: Machine, warm_start: bool, training: bool = True) -> None:
        rulebook = self.rulebook.values()
        reply_limit = max(self.max_reply_tokens, self.sampling.val_max_reply_tokens)
        workload = Workload(
            max(rules.longest_row(self.max_reply_tokens) for rules in rulebook),
            max(rules.longest_row(reply_limit) for rules in rulebook),
            min(rules.turn_prompt_length for rules in rulebook),
            self.family.image_side**2,
            warm_start,
            training,
            self.advantages.uses_critic,
        )
        self.plan = make_plan(self.engine, self.backbone, size_of(self.family), workload, machine)

    def load_networks(self) -> None:
        """Into host memory. The warm start may then train the actor, before `configure_model`."""
        value_scale = self.ppo.value_scale if self.advantages.uses_critic else None
        self.team = team = Team(
            self.backbone, self.family, self.plan, self.chat.banned_ids, value_scale
        )
        self.actor, self.critic, self.reference = team.actor, team.critic, team.reference

    def configure_model(self) -> None:
        self.team.place(self.device_mesh["data_parallel"] if self.device_mesh else None)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        savings, shared = self.plan.savings, self.team.shared_weights()
        home = self.plan.machine.device if savings.offload else None
        self._reference_weights = Offloaded(lambda: {*self.reference.parameters()} - shared, home)
        self._reference_weights.park()
        self._learners = {
            role: Learner(network, self.rates[role], self.ppo, savings.optimizer_bits, home)
            for role, network in (("actor", self.actor), ("critic", self.critic))
            if network is not None
        }
        return [learner.optimizer for learner in self._learners.values()]

    def play(self, games: Sequence[Game], validation: bool = False) -> Rollout:
        sampling = self.sampling
        temperature = sampling.val_temperature if validation else sampling.temperature
        limit = sampling.val_max_reply_tokens if validation else self.max_reply_tokens
        actor = self.team.sampler()
        with ranks.failing_together():
            return play(actor, games, temperature, limit, self.plan, whole_frames=KEPT_EPISODES)

    def training_step(self, rollout: Rollout) -> None:
        self.team.release_sampler()
        batcher = Batcher.of(self.actor, self.plan.token_budget, rollout)
        with self._reference_weights.on_device():
            estimates = self.estimate(rollout, batcher)
        targets = targets_of(
            rollout,
            estimates,
            self.dense_rewards,
            self.advantages,
            self.rulebook,
            self._belief_values,
        )
        with rollout.stopwatch("actor_update"):
            lessons = lessons_of(rollout, self.grounding, self.rulebook, batcher)

        # Neither update reads the other's network, so each has the device to itself.
        history: defaultdict[str, list[float]] = defaultdict(list)
        terms_by_role = {"actor": self.actor_terms, "critic": self.critic_terms}
        optimizers: Any = self.optimizers()
        optimizers = optimizers if isinstance(optimizers, list) else [optimizers]
        for (role, learner), optimizer in zip(self._learners.items(), optimizers, strict=True):
            with rollout.stopwatch(f"{role}_update"), learner.moments.on_device():
                for members in self.mini_batches(len(rollout.episodes)):
                    means = self.accumulate(terms_by_role[role], batcher, members, targets)
                    if role == "actor":
                        means |= self.teach(lessons, members, batcher.generated(members))
                    step = learner.step(optimizer, self.iteration)
                    for name, x in (means | {f"{k}/{role}": x for k, x in step.items()}).items():
                        history[name].append(x)

        self._count_skips(any(any(history[f"skipped/{role}"]) for role in self._learners))
        self.iteration += 1
        metrics = {name: fmean(means) for name, means in history.items()}
        metrics["policy/sampler_gap"] = history["policy/log_prob_shift"][0]  # before any step
        if self.advantages.kl_weight:
            metrics["policy/kl"] = estimates.kl.mean().item()
        if self.critic:
            metrics["critic/explained_variance"] = explained_variance(targets).item()
        self.report(metrics)

    def estimate(self, rollout: Rollout, batcher: Batcher) -> Estimates:
        """A pass that the advantages would not read is left out."""
        sampled = sampled_log_probs(rollout).to(batcher.device)
        reference, values = sampled, torch.zeros_like(sampled)
        if self.advantages.kl_weight:
            with rollout.stopwatch("reference"):
                temperature = self.sampling.temperature
                reference = per_token(lambda batch: self.reference(batch, temperature)[0], batcher)
        if self.critic:
            with rollout.stopwatch("values"):
                values = per_token(self.critic, batcher)
        return Estimates(sampled, reference, values)

    def actor_terms(self, batch: Batch, targets: Targets) -> Terms:
        bonus = self.ppo.entropy_weight
        ids = torch.cat([batch.generated_ids[:, None], targets.alternatives], dim=1)
        scored, entropy = self.actor(batch, self.sampling.temperature, bonus > 0, ids)
        log_probs, lookahead = scored[:, 0], -(targets.preferences * scored[:, 1:]).sum(1)
        if not bonus:  # it is then only logged, and the sampled tokens give an estimate for free
            entropy = -targets.log_probs
        loss, clipped = policy_loss(log_probs, targets, self.ppo.clip)
        return {
            "objective": loss + lookahead - bonus * entropy,
            "loss/policy": loss,
            **({"loss/lookahead": lookahead} if self.advantages.lookahead else {}),
            "policy/entropy": entropy,
            "policy/clip_fraction": clipped,
            "policy/log_prob_shift": (log_probs - targets.log_probs).abs(),
        }

    def critic_terms(self, batch: Batch, targets: Targets) -> Terms:
        assert self.critic
        loss = value_loss(self.critic(batch), targets, self.ppo.value_clip)
        return {"objective": loss, "loss/value": loss}

    def accumulate(
        self,
        terms_of: Callable[[Batch, Targets], Terms],
        batcher: Batcher,
        members: Sequence[int],
        targets: Targets,
    ) -> dict[str, float]:
        """Gradients of the mean over a mini-batch's tokens, whatever the passes and ranks."""
        tokens, sums = batcher.generated(members), defaultdict[str, Any](float)
        for batch in batcher.batches(members):
            terms = terms_of(batch, targets[batch.slots])
            # FSDP takes the mean over ranks, where this wants the sum.
            self.manual_backward(terms.pop("objective").sum() * ranks.count() / tokens)
            for name, term in terms.items():
                sums[name] += term.detach().sum()
        return {name: float(ranks.add_up(total)) / tokens for name, total in sums.items()}

    def teach(
        self, lessons: Sequence[Lesson], members: Sequence[int], tokens: int
    ) -> dict[str, float]:
        """Adds the supervised gradients. A taught token weighs as much as a sampled one."""
        means = {}
        for name, weight, batcher in lessons:
            total = torch.zeros((), device=batcher.device)
            for batch in batcher.batches(members):
                loss = -self.actor(batch, temperature=1.0)[0].sum() / tokens
                self.manual_backward(weight * loss * ranks.count())
                total += loss.detach()
            means[f"loss/{name}"] = float(ranks.add_up(total))
        return means

    def mini_batches(self, episodes: int) -> list[list[int]]:
        rng, size = generator(self.seed, Stream.MINI_BATCHES, self.iteration), self.ppo.mini_batch
        orders = [rng.permutation(episodes).tolist() for _ in range(self.ppo.epochs)]
        return [order[i : i + size] for order in orders for i in range(0, episodes, size)]

    def report(self, metrics: Mapping[str, float]) -> None:
        """Log at the PPO iteration, and show the numbers to callbacks that monitor them."""
        self.trainer.callback_metrics.update(
            {k: torch.tensor(float(v)) for k, v in metrics.items()}
        )
        for logger in self.loggers:
            logger.log_metrics(dict(metrics), step=self.iteration)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Everything but the frozen weights that the pretrained model supplies."""
        supplied = set() if self.backbone.name == TINY else self.team.shared_weights()
        names = {k for k, p in self.named_parameters(remove_duplicate=False) if p in supplied}
        return {k: v for k, v in super().state_dict(*args, **kwargs).items() if k not in names}

    @torch.no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        own = self.state_dict()
        if not self.critic:
            state_dict = {k: v for k, v in state_dict.items() if not k.startswith("critic.")}
        elif "critic.head.weight" not in state_dict:  # a new one starts from the stored actor
            state_dict = {
                name: state_dict.get(
                    name.replace("critic.", "actor.", 1), torch.zeros(weight.shape)
                )
                for name, weight in own.items()
                if name.startswith("critic.")
            } | dict(state_dict)
        shapes, stored = ({k: v.shape for k, v in state.items()} for state in (own, state_dict))
        if different := {name for name, _ in shapes.items() ^ stored.items()}:
            raise UserError(f"the checkpoint does not fit this model at {min(different)}")
        for name, weight in own.items():
            weight.copy_(sharded_like(weight, state_dict[name]))
        self.team.release_sampler()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(iteration=self.iteration, skips=self._skips)
        checkpoint["belief_values"] = self._belief_values.state()
        checkpoint["conventions"] = self.conventions.plain()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.iteration, self._skips = checkpoint["iteration"], checkpoint["skips"]
        self._belief_values = BeliefValues(checkpoint.get("belief_values", ()))
        states = zip(self._learners.values(), checkpoint["optimizer_states"], strict=False)
        for learner, state in states:
            learner.restore(state)

    def _count_skips(self, skipped: bool) -> None:
        self._skips = self._skips + 1 if skipped else 0
        if self._skips >= MAX_SKIPS:
            raise UserError(
                f"gradients were not finite in {MAX_SKIPS} iterations in a row, and no such update "
                "was applied; resume with a lower model.actor_lr and model.critic_lr"
            )
