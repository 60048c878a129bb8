"""The judge's reward, as a callback."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from rwm_lit import ranks
from rwm_lit.callbacks.base import RolloutCallback
from rwm_lit.callbacks.stopping import stopping_of
from rwm_lit.config import EndpointConfig
from rwm_lit.endpoint import Endpoint
from rwm_lit.envs.mix import Mix
from rwm_lit.envs.task import Kind, Task
from rwm_lit.episode import Episode, Rollout, Truth, Turn
from rwm_lit.errors import UserError
from rwm_lit.limits import NonNegative
from rwm_lit.metrics import for_each_task
from rwm_lit.module import Agent
from rwm_lit.rewards.judge import Claims, Verdict, judge_turn, summarize, verdict_on
from rwm_lit.rewards.llm_reader import LLMReader

MAX_OUTAGES = 3  # iterations in a row in which most texts went unread


class Judge(RolloutCallback):
    def __init__(
        self,
        enabled: bool = True,
        belief_weight: NonNegative = 0.5,
        prediction_weight: NonNegative = 0.5,
        reader: Literal["builtin", "llm"] = "builtin",
        endpoint: EndpointConfig = EndpointConfig(),
    ) -> None:
        """Rewards a well-formed turn for a true belief and a true prediction.

        Args:
            enabled: Whether to reward. Accuracy is logged either way.
            belief_weight: Paid for a wholly true belief.
            prediction_weight: Paid for a wholly true prediction.
            reader: What reads the claims in a text: a small grammar, or the model at `endpoint`.
        """
        self.enabled, self.reader, self.endpoint = enabled, reader, endpoint
        self.weights = {"belief": belief_weight, "prediction": prediction_weight}
        self._llm: LLMReader | None = None
        self._summary: dict[str, float] = {}
        self._mean_scores = dict.fromkeys(self.weights, 0.5)  # stand in for unread texts
        self._outages = 0

    def connect(self, mix: Mix) -> None:
        """One call, so that a wrong key, address or model fails before any weights load."""
        if self.enabled and self.reader == "llm":
            kinds = mix.first.kinds
            if len(mix.tasks) > 1 or not kinds or kinds[0].measure != "places":
                raise UserError("judge.reader llm reads only the grid worlds' places, in one task")
            self._llm = LLMReader(Endpoint(self.endpoint), kinds)
            if self._llm.read([f"The {kinds[0].name} is to my left."]) == [None]:
                raise UserError(
                    f"the judge {self._failing()}; check the settings of judge.endpoint"
                )

    def most(self, task: Task) -> float:
        """That a turn can be paid."""
        return sum(self.weights.values()) if self.enabled and task.kinds else 0

    def before_update(self, agent: Agent, rollout: Rollout) -> None:
        def reward(name: str, episodes: Sequence[Episode]) -> dict[str, float]:
            turns = [turn for episode in episodes for turn in episode.turns]
            return self.reward(turns, agent.rulebook[name].prompts.task)

        with rollout.stopwatch("judge"):
            self._summary = for_each_task(rollout.episodes, reward)
        if self._outages >= MAX_OUTAGES:
            stopping_of(agent.trainer).failure = UserError(
                f"for {MAX_OUTAGES} iterations the judge mostly {self._failing()}; "
                "the run has saved, so continue with --ckpt_path last once it answers"
            )

    def reward(self, turns: Sequence[Turn], task: Task) -> dict[str, float]:
        """Gives a summary of the verdicts."""
        if not (kinds := task.kinds):  # there is no truth to judge by
            for turn in turns if self.enabled else ():
                turn.rewards["judge"] = 0.0
            return {}
        verdicts, account = (
            self._ask(turns, kinds) if self._llm else ([judge_turn(t, kinds) for t in turns], {})
        )
        summary = summarize(verdicts) | account
        for name, old in self._mean_scores.items():
            self._mean_scores[name] = summary.get(f"{name}_score", old)
        if self.enabled:
            for turn, pair in zip(turns, verdicts, strict=True):
                turn.rewards["judge"] = turn.trace.well_formed * sum(
                    weight * (found.score if found else self._mean_scores[name])
                    for (name, weight), found in zip(self.weights.items(), pair, strict=True)
                )
        return summary

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        agent.report({f"judge/{name}": mean for name, mean in self._summary.items()})

    def _ask(
        self, turns: Sequence[Turn], kinds: Sequence[Kind]
    ) -> tuple[Sequence[tuple[Verdict | None, Verdict | None]], dict[str, float]]:
        assert self._llm is not None
        written = (text for turn in turns for text in (turn.trace.belief, turn.trace.prediction))
        texts = list(dict.fromkeys(filter(None, written)))
        claims = dict(zip(texts, ranks.spread(self._llm.read, texts), strict=True))

        def verdict(text: str | None, truth: Truth) -> Verdict | None:
            found = claims[text] if text else {}
            return None if found is None else verdict_on(found, truth, kinds)

        verdicts = [
            (verdict(turn.trace.belief, turn.before), verdict(turn.trace.prediction, turn.after))
            for turn in turns
        ]
        return verdicts, self._account(claims)

    def _account(self, claims: dict[str, Claims | None]) -> dict[str, float]:
        assert self._llm is not None
        counts, spent = self._llm.endpoint.counts, Counter[str]()
        for part in ranks.gather(counts):
            spent.update(part)
        counts.subtract(dict(counts))
        unread = fmean([found is None for found in claims.values()] or [0])
        # Cached texts are left out, or they would hide an outage.
        outage = spent["calls"] and sum(c is None for c in claims.values()) > spent["calls"] / 2
        self._outages = self._outages + 1 if outage else 0
        return {"unread": unread, **spent}

    def _failing(self) -> str:
        assert self._llm is not None
        return f"{self.endpoint.model} failed ({self._llm.endpoint.last_failure.strip()})"
