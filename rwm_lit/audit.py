"""Whether the beliefs are honest: true, free of the action, and no better at SCR than the truth."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rwm_lit import ranks
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.task import Task
from rwm_lit.episode import Action, Attribution, Episode, Skill
from rwm_lit.models.networks import Actor
from rwm_lit.models.plan import Plan
from rwm_lit.rewards.judge import judge_turn, summarize
from rwm_lit.rewards.leakage import action_words, naming_accuracy
from rwm_lit.rewards.questions import Transition
from rwm_lit.rewards.retrospection import Case, Retrospection, own_cases
from rwm_lit.rollout.game import Rules


def audit_texts(episodes: Sequence[Episode], task: Task) -> dict[str, float]:
    """Always by the built-in judge, so that runs with different judges can be compared."""
    if not task.kinds:
        return {}
    found = summarize([judge_turn(turn, task.kinds) for e in episodes for turn in e.turns])
    own, true = _cases(episodes)
    if own:
        beliefs, truths = ([case.transition.after for case in cases] for cases in (own, true))
        made = [_names_in(case.action, task) for case in own]
        names = task.actions.moves
        found["action_words"] = action_words(beliefs, truths, list(map(set, made)), names)
        found["leakage"] = naming_accuracy(beliefs, made) - naming_accuracy(truths, made)
    return found


def audit_scr(
    episodes: Sequence[Episode], rules: Rules, actor: Actor, plan: Plan
) -> dict[str, float]:
    """By the default scorer and formula, whatever the run's. An unreadable answer counts as 0."""
    own, true = _cases(episodes)
    if not (own and rules.prompts.task.kinds):
        return {}
    retrospection = Retrospection(rules)
    found = ranks.spread(lambda cases: retrospection.attribute(actor, cases, plan), own + true)
    values = [a.scr if isinstance(a, Attribution) else 0 for a in found]
    return {"scr_own": fmean(values[: len(own)]), "scr_true": fmean(values[len(own) :])}


def _cases(episodes: Sequence[Episode]) -> tuple[list[Case], list[Case]]:
    """The same transitions in the agent's words, and in true ones."""
    pairs = [(e.turns[i], case) for e in episodes for i, case in own_cases(e)]
    true = [
        replace(case, transition=Transition(turn.before.description, turn.after.description))
        for turn, case in pairs
    ]
    return [case for _, case in pairs], true


def _names_in(action: Action, task: Task) -> tuple[str, ...]:
    if isinstance(action, Skill):
        return (action.name,)
    assert isinstance(task.actions, Moves)
    return tuple(task.actions.moves[move] for move in task.actions.steps(action))
