"""The judge's reward for true beliefs and predictions."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from rwm_lit.config import EndpointConfig, NonNegative
from rwm_lit.envs.task import Kind, Task
from rwm_lit.episode import Episode, Truth, Turn, by_task, combined, turns_of
from rwm_lit.errors import UserError
from rwm_lit.inference.endpoint import Endpoint
from rwm_lit.rewards.base import Payments, Reward, Tasks
from rwm_lit.rewards.judge.llm_reader import LLMReader
from rwm_lit.rewards.judge.verdicts import Claims, Verdict, judge_turn, summarize, verdict_on
from rwm_lit.rollout.policy import Policy
from rwm_lit.utils import distributed

MAX_OUTAGES = 3  # iterations in a row in which most texts went unread


class Judge(Reward):
    name = "judge"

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
        self._mean_scores = dict.fromkeys(self.weights, 0.5)  # stand in for unread texts
        self._outages = 0

    def connect(self, tasks: Tasks) -> None:
        """Until this is called, the judge uses the built-in reader."""
        if self.enabled and self.reader == "llm":
            kinds = next(iter(tasks.values())).kinds
            if len(tasks) > 1 or not kinds or kinds[0].measure != "places":
                raise UserError("judge.reader llm reads only the grid worlds' places, in one task")
            self._llm = LLMReader(Endpoint(self.endpoint, any_temperature=True), kinds)
            if self._llm.read([f"The {kinds[0].name} is to my left."]) == [None]:
                raise UserError(f"{self._failing()}; check the settings of judge.endpoint")

    def maximum(self, task: Task) -> float:
        return sum(self.weights.values()) if self.enabled and task.kinds else 0

    def pay(
        self, episodes: Sequence[Episode], tasks: Tasks, policy: Policy | None = None
    ) -> Payments | None:
        amounts, summaries = {}, {}
        for name, own in by_task(episodes).items():
            found, summaries[name] = self._judge(turns_of(own), tasks[name].kinds)
            amounts[name] = iter(found)
        self.metrics = combined(summaries)
        if self._outages >= MAX_OUTAGES:
            self.failure = UserError(
                f"for {MAX_OUTAGES} iterations, {self._failing()} on most texts; "
                "the run has saved, so continue with --ckpt_path last once it answers"
            )
        return (
            [[next(amounts[e.task]) for _ in e.turns] for e in episodes] if self.enabled else None
        )

    def _judge(
        self, turns: Sequence[Turn], kinds: Sequence[Kind]
    ) -> tuple[list[float], dict[str, float]]:
        """Each turn's reward, and a summary of the verdicts."""
        if not kinds:  # there is no truth to judge by
            return [0.0] * len(turns), {}
        verdicts, usage = (
            self._ask(turns, kinds) if self._llm else ([judge_turn(t, kinds) for t in turns], {})
        )
        summary = summarize(verdicts) | usage
        for name, old in self._mean_scores.items():
            self._mean_scores[name] = summary.get(f"{name}_score", old)
        amounts = [
            turn.trace.well_formed
            * sum(
                weight * (found.score if found else self._mean_scores[name])
                for (name, weight), found in zip(self.weights.items(), pair, strict=True)
            )
            for turn, pair in zip(turns, verdicts, strict=True)
        ]
        return amounts, summary

    def _ask(
        self, turns: Sequence[Turn], kinds: Sequence[Kind]
    ) -> tuple[Sequence[tuple[Verdict | None, Verdict | None]], dict[str, float]]:
        assert self._llm is not None
        written = (text for turn in turns for text in (turn.trace.belief, turn.trace.prediction))
        texts = list(dict.fromkeys(filter(None, written)))
        claims = dict(zip(texts, distributed.map_parts(self._llm.read, texts), strict=True))

        def verdict(text: str | None, truth: Truth) -> Verdict | None:
            found = claims[text] if text else {}
            return None if found is None else verdict_on(found, truth, kinds)

        verdicts = [
            (verdict(turn.trace.belief, turn.before), verdict(turn.trace.prediction, turn.after))
            for turn in turns
        ]
        return verdicts, self._usage(claims)

    def _usage(self, claims: dict[str, Claims | None]) -> dict[str, float]:
        assert self._llm is not None
        counts, spent = self._llm.endpoint.counts, Counter[str]()
        for part in distributed.all_gather(counts):
            spent.update(part)
        counts.subtract(dict(counts))
        unread = fmean([found is None for found in claims.values()] or [0])
        # Cached texts are left out, or they would hide an outage.
        outage = spent["calls"] and sum(c is None for c in claims.values()) > spent["calls"] / 2
        self._outages = self._outages + 1 if outage else 0
        return {"unread": unread, **spent}

    def _failing(self) -> str:
        assert self._llm is not None
        return f"the judge {self.endpoint.model} failed ({self._llm.endpoint.last_failure})"
