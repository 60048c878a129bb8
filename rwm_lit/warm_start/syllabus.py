"""Which trace formats and scorer prompts a warm start covers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rwm_lit.config import ScorerConfig
from rwm_lit.rewards.scorer import Scorer
from rwm_lit.rollout.game import Rules
from rwm_lit.trace.formats import FORMATS

# At this dropout, lessons hold masked and whole histories alike.
ABLATED_SCORERS = ScorerConfig(source="generated"), ScorerConfig(history="dropout", dropout=0.5)


@dataclass(frozen=True)
class Syllabus:
    """A step's episodes are shared evenly among the subjects: each task, in each format."""

    subjects: list[Rules]
    scorers: dict[str, list[Scorer]]  # by task; those after the first take turns, one a step

    @classmethod
    def of_run(cls, rulebook: Mapping[str, Rules], scorer: ScorerConfig) -> "Syllabus":
        return cls([*rulebook.values()], {k: [Scorer(r, scorer)] for k, r in rulebook.items()})

    @classmethod
    def of_all_methods(cls, rulebook: Mapping[str, Rules]) -> "Syllabus":
        """The same, whichever method's rules are given."""
        subjects = [
            replace(rules, prompts=replace(rules.prompts, form=form))
            for form in reversed(list(FORMATS.values()))  # the richest first
            for rules in rulebook.values()
        ]
        scorers = {
            name: [
                Scorer(rules, config)
                for config in (ScorerConfig(), *ABLATED_SCORERS)
                if config.source == "logits" or rules.prompts.task.actions.per_turn == 1
            ]
            for name, rules in zip(rulebook, subjects, strict=False)
        }
        return cls(subjects, scorers)

    def scorers_at(self, step: int, task: str) -> list[Scorer]:
        usual, *rarer = self.scorers[task]
        return [usual, *([rarer[step % len(rarer)]] if rarer else [])]
