"""The `belief` estimator: values read from what the agent wrote, in place of a critic network.

Kernel ridge regression over recent turns gives Q(belief, action, prediction) and V(belief). Turns
with like words pool their returns across levels, so a few episodes already rank the actions.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from rwm_lit.algo.advantages import gae
from rwm_lit.envs.task import facts_in
from rwm_lit.episode import Episode
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.utils.chunks import token_chunks

REMEMBERED_TURNS, RIDGE, SWEEPS = 1024, 10, 4
# Of the return that the words do not explain. With none, only what beliefs say could be learned.
RESIDUAL_SHARE = 0.6
PHRASE_WORDS = 12  # a phrase's later words are not paired


class Step(NamedTuple):
    task: str
    turn: int
    belief: str
    action: str
    prediction: str
    reward: float = 0.0
    gamma: float = 1.0


class BeliefValues:
    def __init__(self, episodes: Sequence[Sequence[Sequence[object]]] = ()) -> None:
        """`episodes` restores what `state` returned."""
        self._episodes = [[Step._make(step) for step in episode] for episode in episodes]

    def state(self) -> list[list[list[object]]]:
        return [[list(step) for step in episode] for episode in self._episodes]

    def estimate(
        self,
        episodes: Sequence[Episode],
        rewards: Tensor,
        gammas: Tensor,
        lam: float,
        contexts: Mapping[str, TaskContext],
    ) -> tuple[Tensor, list[Tensor]]:
        """Each turn's advantage, and each imagined turn's Q by action. It remembers the episodes.

        `rewards` is [episodes, turns].
        """
        given = zip(episodes, rewards.tolist(), gammas.tolist(), strict=True)
        steps = [list(_steps(e, paid, gamma, contexts[e.task])) for e, paid, gamma in given]
        advantages, values = [], list[Tensor]()
        for part in token_chunks(list(map(len, steps)), REMEMBERED_TURNS):
            known = self._episodes + steps[part]
            latest = next(token_chunks([len(e) for e in reversed(known)], REMEMBERED_TURNS))
            fit = _Fit(known := known[-latest.stop :], lam)
            advantages.append(fit.advantages[-sum(map(len, steps[part])) :])
            if asked := [c for e in episodes[part] for c in _imagined(e, contexts[e.task])]:
                values += fit.q([s for own in asked for s in own]).split(list(map(len, asked)))
            # One bad reward must not spoil later iterations too.
            self._episodes = [e for e in known if all(math.isfinite(s.reward) for s in e)]
        return torch.cat(advantages), values


class _Fit:
    def __init__(self, episodes: Sequence[Sequence[Step]], lam: float) -> None:
        self._steps = steps = [step for episode in episodes for step in episode]
        lengths = torch.tensor(list(map(len, episodes)))
        played = torch.arange(int(lengths.max())) < lengths[:, None]
        v_kernel, q_kernel = _kernels(steps, steps)
        ridge = RIDGE * torch.eye(len(steps))
        v_factor, q_factor = (torch.linalg.cholesky(k + ridge) for k in (v_kernel, q_kernel))

        def table(flat: Tensor) -> Tensor:
            return torch.zeros(played.shape).masked_scatter(played, flat)

        paid, v = table(torch.tensor([step.reward for step in steps])), torch.zeros(len(steps))
        gammas = torch.tensor([episode[0].gamma for episode in episodes])
        for sweep in range(SWEEPS):  # from plain returns, and then lambda-returns on the last fit
            returns = v + gae(paid, table(v), played, gammas, lam if sweep else 1)[played]
            self._weights = torch.cholesky_solve(returns[:, None], q_factor)[:, 0]
            q = q_kernel @ self._weights
            v = v_kernel @ torch.cholesky_solve(q[:, None], v_factor)[:, 0]
        self.advantages = q - v + RESIDUAL_SHARE * (returns - q)

    def q(self, steps: Sequence[Step]) -> Tensor:
        return _kernels(steps, self._steps)[1] @ self._weights


def _steps(
    episode: Episode, rewards: list[float], gamma: float, context: TaskContext
) -> Iterator[Step]:
    for index, (turn, reward) in enumerate(zip(episode.turns, rewards, strict=False)):
        belief, prediction, action = turn.trace.belief, turn.trace.prediction, turn.trace.action
        name = "" if action is None else context.prompts.task.actions.text(action)
        yield Step(episode.task, index, belief or "", name, prediction or "", reward, gamma)


def _imagined(episode: Episode, context: TaskContext) -> Iterator[list[Step]]:
    name_of = context.prompts.task.actions.text
    for index, turn in enumerate(episode.turns):
        if turn.imagined:
            yield [
                Step(episode.task, index, turn.trace.belief or "", name_of(action), prediction)
                for action, prediction in enumerate(turn.imagined.predictions)
            ]


def _kernels(rows: Sequence[Step], columns: Sequence[Step]) -> tuple[Tensor, Tensor]:
    """The kernel matrices for V and Q. Steps of different tasks have nothing in common."""

    def cosines(field: str) -> Tensor:
        return _cosines(*([str(getattr(s, field)) for s in steps] for steps in (rows, columns)))

    # The cube lets phrases count together, such as a box's place and its target's.
    beliefs, predictions = (3 * c + 10 * c**3 for c in map(cosines, ("belief", "prediction")))
    of_state = 1 + beliefs + cosines("turn")
    of_choice = 2 * (cosines("action") * (1 + beliefs) + predictions)
    same_task = cosines("task").round()
    return same_task * of_state, same_task * (of_state + of_choice)


def _cosines(rows: Sequence[str], columns: Sequence[str]) -> Tensor:
    """Cosine similarities of texts, as sets of phrases and of word pairs within a phrase."""
    texts = {text: i for i, text in enumerate(dict.fromkeys([*rows, *columns]))}
    numbers: dict[object, int] = {}
    held = [
        (i, numbers.setdefault(feature, len(numbers)))
        for text, i in texts.items()
        for phrase in sorted(facts_in(text)) or [""]
        for feature in (phrase, *combinations(re.findall(r"\w+", phrase)[:PHRASE_WORDS], 2))
    ]
    features = torch.zeros(len(texts), len(numbers))
    features[tuple(torch.tensor(held).T)] = 1
    features = torch.nn.functional.normalize(features)
    return (features @ features.T)[[texts[t] for t in rows]][:, [texts[t] for t in columns]]
