"""One evaluation: from a policy's name to its episodes and its result."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any

from rwm_lit.config import EndpointConfig
from rwm_lit.envs.task import Split
from rwm_lit.episode import Episode, for_each_task
from rwm_lit.errors import UserError
from rwm_lit.evaluation.names import method_name
from rwm_lit.evaluation.result import Protocol, Result, success_interval
from rwm_lit.inference.endpoint import Endpoint
from rwm_lit.metrics.audit import audit_scr, audit_texts
from rwm_lit.metrics.baselines import baselines
from rwm_lit.metrics.episodes import action_metrics, episode_metrics, success_by_length
from rwm_lit.models.conventions import Conventions
from rwm_lit.rewards.base import apply_rewards
from rwm_lit.rewards.scr.filter import FilteredPlayer
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.rollout.players import SCRIPTED, RemotePlayer, ScriptedPlayer
from rwm_lit.rollout.policy import Policy, PolicySpec
from rwm_lit.rollout.runner import EpisodeRunner, TextRunner
from rwm_lit.setup.history import history_of
from rwm_lit.setup.prepare import templates_for
from rwm_lit.setup.roles import defining
from rwm_lit.setup.settings import Settings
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
        self.run_info = self._stored.run if self._stored else None
        self._settings = self._stored.settings if self._stored else Settings(request.arguments)
        if not self._stored:
            self._settings.adopt(Conventions())
        self.folder = (
            self.run_info.path.parent
            if self._stored and self.run_info and self._stored.has_checkpoint
            else Path()
        )
        self._agent, self.mix = self._settings.model, self._settings.datamodule.mix
        self._form = FORMATS["answer"] if name in SCRIPTED else self._agent.form
        if request.filter_threshold is not None and not (local and self._form.has_beliefs):
            raise UserError("--filter needs a local model whose trace has beliefs and predictions")
        self._levels = self.mix.distinct_levels(
            request.split, min(request.levels, request.episodes)
        )
        if self.run_info:
            self.mix.first.check_unseen(request.split, self.run_info.settings)
        if (split := request.split) == "test":
            self.mix.check_test_file()
        trained = self.run_info and self.run_info.settings["data.env.name"] == self.mix.config.name
        if (
            self.mix.overlaps_training(self._levels)
            if trained
            else self.mix.trained_on(self._levels)
        ):
            split = "train"
        self.protocol = Protocol(
            split=split,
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
        if self.run_info:
            name = method_name(self._trained_with, self.run_info.iteration)
        if request.filter_threshold is not None:
            name += f", filter {request.filter_threshold:g}"
        return request.name or name

    @property
    def file_name(self) -> str:
        """A name for the result file. Evaluations that could differ get different names."""
        policy = (
            self.run_info.iteration
            if self.folder != Path() and self.run_info
            else self._request.policy
        )
        request = replace(self._request, policy=str(policy), arguments=())  # however it was typed
        everything = request, self.protocol, self._settings.flat, self._trained_with
        task = re.sub(r"[^\w.]+", "_", self.protocol.env["name"])
        return f"{task}-{self._request.split}-{_digest(repr(everything))[:8]}.json"

    def run(self) -> tuple[Result, list[Episode]]:
        try:
            return self._run()
        finally:
            self.mix.workers.close()

    def _run(self) -> tuple[Result, list[Episode]]:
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
            iteration=self.run_info.iteration if self.run_info else None,
            episodes=len(episodes),
            success=fmean(episode.success for episode in episodes),
            success_interval=success_interval(by_level),
            yardsticks=baselines(self.mix, self._levels),
            metrics={name: round(number, 4) for name, number in metrics.items()},
            protocol=self.protocol,
            success_by_level=[round(fmean(outcomes), 4) for outcomes in by_level],
            curve=self.run_info.curve if self.run_info else [],
            settings=self._defining_settings(spec),
        )
        return result, episodes

    @property
    def _trained_with(self) -> dict[str, Any]:
        if run := self.run_info:
            return self._settings.flat | run.provenance.resolved | {"history": history_of(run)}
        return self._settings.flat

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

        templates = templates_for(agent, self._settings.conventions, warm_start=False)
        options = self._form, agent.repeat_format, agent.window, templates
        prompts = {name: Prompts(task, *options) for name, task in tasks.items()}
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
        settings = defining(self._trained_with)
        if self._request.filter_threshold is not None:
            settings |= {k: asdict(self._request)[k] for k in ("filter_threshold", "max_resamples")}
        if self._request.policy.startswith(REMOTE):
            settings["options"] = self._request.endpoint.options
        if spec:
            settings["prompts"] = _digest(repr(spec.conventions.prompts))
        return settings


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
