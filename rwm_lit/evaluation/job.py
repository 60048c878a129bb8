"""One evaluation: from a policy's name to its episodes and its result."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from rwm_lit.audit import audit_scr, audit_texts
from rwm_lit.config import FILE_SETTINGS, EndpointConfig, EngineConfig, EnvConfig
from rwm_lit.endpoint import Endpoint
from rwm_lit.envs.task import Split
from rwm_lit.episode import Episode
from rwm_lit.errors import UserError
from rwm_lit.evaluation.interval import success_interval
from rwm_lit.evaluation.names import method_name
from rwm_lit.evaluation.players import SCRIPTED, play_remote, play_scripted
from rwm_lit.evaluation.result import Protocol, Result
from rwm_lit.metrics import action_metrics, episode_metrics, for_each_task, success_by_length
from rwm_lit.models.networks import Actor
from rwm_lit.policy import LocalPolicy
from rwm_lit.rewards.filter import Filter
from rwm_lit.rollout.game import Game, TextGame
from rwm_lit.rollout.play import play
from rwm_lit.seeding import Stream, generator
from rwm_lit.settings import Settings
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts

REMOTE = "endpoint:"
# Left out of a result's settings: they say where or how fast a run was made, and not what it is.
INCIDENTAL = (
    "seed_everything",
    "checkpoint_every",
    "trainer.",
    "data.seed",
    "data.simulators.",
    "data.val_episodes",
    "model.seed",
    *(f"model.engine.{k}" for k in asdict(EngineConfig()) if k != "optimizer_bits"),
    "model.sampling.val_",
    *(f"judge.endpoint.{k}" for k in asdict(EndpointConfig()) if k != "model"),
)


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
    """Making one checks the input and draws the levels. `run` then plays them."""

    def __init__(self, request: Request) -> None:
        self._request, name = request, request.policy
        local = name not in SCRIPTED and not name.startswith(REMOTE)
        self._policy = LocalPolicy.open(name, request.arguments) if local else None
        self.checkpoint = self._policy.checkpoint if self._policy else None
        self._settings = self._policy.settings if self._policy else Settings(request.arguments)
        self._agent, self.mix = self._settings.model, self._settings.datamodule.mix
        self._form = FORMATS["answer"] if name in SCRIPTED else self._agent.form
        if request.filter_threshold is not None and not (local and self._has_beliefs):
            raise UserError("--filter needs a local model whose trace has beliefs and predictions")
        self._levels = self.mix.distinct_levels(
            request.split, min(request.levels, request.episodes)
        )
        self._refuse_training_scenes()
        self.protocol = Protocol(
            split=request.split,
            levels=len(self._levels),
            episodes=request.episodes,
            temperature=self._agent.sampling.val_temperature,
            max_reply_tokens=self._agent.sampling.val_max_reply_tokens,
            env=self.mix.rules(request.split),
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
        """Evaluations that could differ never share one."""
        policy = self.checkpoint.iteration if self.checkpoint else self._request.policy
        request = replace(self._request, policy=str(policy), arguments=())  # however it was typed
        everything = request, self.protocol, self._settings.flat
        task = re.sub(r"[^\w.]+", "_", self.protocol.env["name"])
        return f"{task}-{self._request.split}-{_digest(repr(everything))[:8]}.json"

    def run(self) -> tuple[Result, list[Episode]]:
        actor = self._policy.load() if self._policy else None
        episodes, costs = self._play(actor)
        count = len(self._levels)
        by_level = [[e.success for e in episodes[i::count]] for i in range(count)]

        def measure(name: str, own: Sequence[Episode]) -> dict[str, float]:
            task = self.mix.tasks[name]
            found = episode_metrics(own, task) | success_by_length(own)
            found |= {f"{k}_actions": share for k, share in action_metrics(own).items()}
            if self._has_beliefs:
                found |= audit_texts(own, task)
            if actor is None:
                del found["reply_tokens"]  # only a local model's are counted
                return found
            return found | audit_scr(own, self._agent.rulebook[name], actor, self._agent.plan)

        metrics = costs | for_each_task(episodes, measure)
        del metrics["success"]
        result = Result(
            name=self.name,
            seed=self._trained_with["seed_everything"],
            iteration=self.checkpoint.iteration if self.checkpoint else None,
            episodes=len(episodes),
            success=fmean(episode.success for episode in episodes),
            success_interval=success_interval(by_level),
            yardsticks=self.mix.yardstick_scores(self._levels),
            metrics={name: round(number, 4) for name, number in metrics.items()},
            protocol=self.protocol,
            success_by_level=[round(fmean(outcomes), 4) for outcomes in by_level],
            curve=self.checkpoint.curve if self.checkpoint else [],
            settings=self._defining_settings(),
        )
        return result, episodes

    def _refuse_training_scenes(self) -> None:
        stored = self.checkpoint.settings if self.checkpoint else {}
        if stored.get("data.env.name", "").startswith("thor"):
            trained = EnvConfig(**{k: stored[f"data.env.{k}"] for k in ("name", *FILE_SETTINGS)})
            if scenes := self.mix.first.seen_in_training(self._request.split, trained):
                raise UserError(
                    f"the run may have trained in {len(scenes)} of these scenes, such as "
                    f"{scenes[0]}; fit holds them out if it is given the file as test_levels"
                )

    @property
    def _trained_with(self) -> dict[str, Any]:
        return self._settings.flat | (self.checkpoint.settings if self.checkpoint else {})

    @property
    def _has_beliefs(self) -> bool:
        return "observation" in self._form.fields

    def _play(self, actor: Actor | None) -> tuple[list[Episode], dict[str, float]]:
        request, agent = self._request, self._agent
        sampling = self.protocol.temperature, self.protocol.max_reply_tokens
        starts = [
            (task, (generator(agent.seed, Stream.EVALUATION, 0, i), request.split, level))
            for i in range(request.episodes)
            for task, level in [self._levels[i % len(self._levels)]]
        ]
        if actor is not None:
            games, review = [Game(agent.rulebook[task], *start) for task, start in starts], None
            if request.filter_threshold is not None:
                review = Filter(actor, agent.plan, request.filter_threshold, request.max_resamples)
            rollout = play(actor, games, *sampling, agent.plan, review)
            if self._settings.config.scr.enabled:  # only for the record of each turn
                self._settings.config_init.scr.reward(agent, rollout, actor)
            turns = len(list(rollout.turns()))
            return rollout.episodes, {"resamples": review.resamples / turns} if review else {}

        prompts = {
            name: Prompts(task, self._form, agent.repeat_format, agent.window)
            for name, task in self.mix.tasks.items()
        }
        text_games = [TextGame(prompts[task], agent.rewards, *start) for task, start in starts]
        if request.policy in SCRIPTED:
            play_scripted(request.policy, text_games)
            return [game.episode for game in text_games], {}
        endpoint = Endpoint(replace(request.endpoint, model=request.policy.removeprefix(REMOTE)))
        play_remote(endpoint, text_games, *sampling, agent.backbone.image_size)
        return [game.episode for game in text_games], dict(endpoint.counts)

    def _defining_settings(self) -> dict[str, Any]:
        settings = {k: v for k, v in self._trained_with.items() if not k.startswith(INCIDENTAL)}
        settings["warm_start.shared"] = bool(settings["warm_start.shared"])  # a file for each seed
        if self._request.filter_threshold is not None:
            settings |= {k: asdict(self._request)[k] for k in ("filter_threshold", "max_resamples")}
        if self._policy:
            settings["prompts"] = _digest(repr(self._agent.conventions.prompts))
        return settings


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
