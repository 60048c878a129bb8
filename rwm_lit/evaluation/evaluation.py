"""One evaluation: from a policy's name to its episodes and its result."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import cycle
from statistics import fmean
from typing import Any

from rwm_lit.config import EndpointConfig, Role
from rwm_lit.envs.task import Split
from rwm_lit.episode import Episode, for_each_task
from rwm_lit.errors import UserError
from rwm_lit.evaluation.names import method_name
from rwm_lit.evaluation.result import Protocol, Result, success_interval
from rwm_lit.inference.endpoint import Endpoint
from rwm_lit.metrics.audit import audit_scr, audit_texts
from rwm_lit.metrics.baselines import baselines
from rwm_lit.metrics.episodes import action_metrics, episode_metrics, success_by_length
from rwm_lit.rewards.base import apply_rewards
from rwm_lit.rewards.scr.filter import FilteredPlayer
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.rollout.players import SCRIPTED, RemotePlayer, ScriptedPlayer
from rwm_lit.rollout.policy import Policy, PolicySpec
from rwm_lit.rollout.runner import EpisodeRunner, TextRunner
from rwm_lit.setup.settings import Settings, having
from rwm_lit.setup.stored import StoredPolicy
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts
from rwm_lit.utils.seeding import Stream, generator

REMOTE = "endpoint:"


@dataclass(frozen=True)
class Request:
    policy: str
    arguments: Sequence[str] = ()  # config files and options, as for `fit`
    episodes: int = 384
    levels: int = 128
    split: Split = "test"
    name: str | None = None
    filter_threshold: float | None = None
    max_resamples: int = 4
    endpoint: EndpointConfig = EndpointConfig()


class Evaluation:
    """The constructor checks the input and draws the levels. `run` then plays them."""

    def __init__(self, request: Request) -> None:
        self._request, name = request, request.policy
        local = name not in SCRIPTED and not name.startswith(REMOTE)
        self._stored = StoredPolicy.open(name, request.arguments) if local else None
        self.checkpoint = self._stored.checkpoint if self._stored else None
        self._settings = self._stored.settings if self._stored else Settings(request.arguments)
        self._agent, self.mix = self._settings.model, self._settings.datamodule.mix
        self._form = FORMATS["answer"] if name in SCRIPTED else self._agent.form
        if request.filter_threshold is not None and not (local and self._form.has_beliefs):
            raise UserError("--filter needs a local model whose trace has beliefs and predictions")
        self._levels = self.mix.distinct_levels(
            request.split, min(request.levels, request.episodes)
        )
        if self.checkpoint:
            self.mix.first.check_unseen(request.split, self.checkpoint.settings)
        self.protocol = Protocol(
            split=request.split,
            levels=len(self._levels),
            episodes=request.episodes,
            temperature=self._agent.sampling.val_temperature,
            max_reply_tokens=self._agent.sampling.val_max_reply_tokens,
            env=self.mix.protocol(request.split),
            levels_digest=_digest("\n\n".join(level.text for level in self._levels)),
        )

    @property
    def name(self) -> str:
        request, name = self._request, self._request.policy.removeprefix(REMOTE)
        if self.checkpoint:
            name = method_name(self._trained_with) if self.checkpoint.iteration else "untrained"
        if request.filter_threshold is not None:
            name += f", filter {request.filter_threshold:g}"
        return request.name or name

    @property
    def file_name(self) -> str:
        """A name for the result file. Evaluations that could differ get different names."""
        policy = self.checkpoint.iteration if self.checkpoint else self._request.policy
        request = replace(self._request, policy=str(policy), arguments=())  # however it was typed
        everything = request, self.protocol, self._settings.flat
        task = re.sub(r"[^\w.]+", "_", self.protocol.env["name"])
        return f"{task}-{self._request.split}-{_digest(repr(everything))[:8]}.json"

    def run(self) -> tuple[Result, list[Episode]]:
        spec, policy = self._stored.load() if self._stored else (None, None)
        episodes, costs = self._play(policy)
        count = len(self._levels)
        by_level = [[e.success for e in episodes[i::count]] for i in range(count)]

        def measure(name: str, own: Sequence[Episode]) -> dict[str, float]:
            task = self.mix.tasks[name]
            found = episode_metrics(own, task) | success_by_length(own)
            found |= {f"{k}_actions": share for k, share in action_metrics(own).items()}
            if self._form.has_beliefs:
                found |= audit_texts(own, task)
            if policy is None:
                del found["reply_tokens"]  # only a local model's are counted
                return found
            return found | audit_scr(own, policy.contexts[name], policy.engine)

        metrics = costs | for_each_task(episodes, measure)
        del metrics["success"]
        result = Result(
            name=self.name,
            seed=self._trained_with["seed_everything"],
            iteration=self.checkpoint.iteration if self.checkpoint else None,
            episodes=len(episodes),
            success=fmean(episode.success for episode in episodes),
            success_interval=success_interval(by_level),
            yardsticks=baselines(self.mix, self._levels),
            metrics={name: round(number, 4) for name, number in metrics.items()},
            protocol=self.protocol,
            success_by_level=[round(fmean(outcomes), 4) for outcomes in by_level],
            curve=self.checkpoint.curve if self.checkpoint else [],
            settings=self._defining_settings(spec),
        )
        return result, episodes

    @property
    def _trained_with(self) -> dict[str, Any]:
        return self._settings.flat | (self.checkpoint.settings if self.checkpoint else {})

    def _play(self, policy: Policy | None) -> tuple[list[Episode], dict[str, float]]:
        """The episodes, and what they cost in resamples or calls."""
        request, agent, tasks = self._request, self._agent, self.mix.tasks
        sampling = self.protocol.temperature, self.protocol.max_reply_tokens
        starts = [
            (task, (generator(agent.seed, Stream.EVALUATION, 0, i), request.split, level))
            for i, (task, level) in zip(range(request.episodes), cycle(self._levels))
        ]
        if policy:
            player = ModelPlayer(policy.engine, *sampling)
            if (threshold := request.filter_threshold) is not None:
                player = FilteredPlayer(threshold, request.max_resamples, policy.engine, *sampling)
            rollout = player.roll_out([EpisodeRunner(policy.contexts[k], *x) for k, x in starts])
            apply_rewards(self._settings.rewards, rollout, tasks, policy)  # for the turns' records
            if isinstance(player, FilteredPlayer):
                return rollout.episodes, {"resamples": player.resamples / len(rollout.turns())}
            return rollout.episodes, {}

        prompts = {
            k: Prompts(tasks[k], self._form, agent.repeat_format, agent.window) for k in tasks
        }
        runners = [TextRunner(prompts[task], agent.rewards, *start) for task, start in starts]
        if request.policy in SCRIPTED:
            return play(runners, ScriptedPlayer(request.policy)), {}
        endpoint = Endpoint(replace(request.endpoint, model=request.policy.removeprefix(REMOTE)))
        sizes = (
            agent.backbone.image_size,
            max(agent.engine.parallel_episodes, endpoint.config.concurrency),
        )
        return play(runners, RemotePlayer(endpoint, *sampling, *sizes)), dict(endpoint.counts)

    def _defining_settings(self, spec: PolicySpec | None) -> dict[str, Any]:
        incidental = having(Role.INCIDENTAL, self._trained_with)
        settings = {k: v for k, v in self._trained_with.items() if k not in incidental}
        settings["warm_start.shared"] = bool(settings["warm_start.shared"])  # a file for each seed
        if self._request.filter_threshold is not None:
            settings |= {k: asdict(self._request)[k] for k in ("filter_threshold", "max_resamples")}
        if spec:
            settings["prompts"] = _digest(repr(spec.conventions.prompts))
        return settings


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
