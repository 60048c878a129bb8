"""Which trace formats and scorer prompts a warm start covers."""

from dataclasses import dataclass, replace

from rwm_lit.config import ScorerConfig
from rwm_lit.rewards.scorer import Scorer
from rwm_lit.rollout.game import Rules
from rwm_lit.trace.formats import FORMATS

# At this dropout, lessons hold masked and whole histories alike.
ABLATED_SCORERS = ScorerConfig(source="generated"), ScorerConfig(history="dropout", dropout=0.5)


@dataclass(frozen=True)
class Syllabus:
    """A step's episodes are shared evenly among the formats."""

    formats: list[Rules]
    scorer: Scorer
    rarer_scorers: list[Scorer]  # they take turns, one a step

    @classmethod
    def of_run(cls, rules: Rules, scorer: ScorerConfig) -> "Syllabus":
        return cls([rules], Scorer(rules, scorer), [])

    @classmethod
    def of_all_methods(cls, rules: Rules) -> "Syllabus":
        """The same, whichever method's rules are given."""
        richest_first = list(FORMATS.values())[::-1]
        formats = [replace(rules, prompts=replace(rules.prompts, form=f)) for f in richest_first]
        ablated = [Scorer(formats[0], config) for config in ABLATED_SCORERS]
        return cls(formats, Scorer(formats[0]), ablated)

    def scorers(self, step: int) -> list[Scorer]:
        rarer = self.rarer_scorers
        return [self.scorer, *([rarer[step % len(rarer)]] if rarer else [])]
