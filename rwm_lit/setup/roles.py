"""Each setting's role, gathered from where the settings are defined."""

from collections.abc import Iterable, Mapping
from typing import Any

from rwm_lit.config import Role, WarmStartConfig, roles_in
from rwm_lit.rewards.judge.reward import Judge
from rwm_lit.rewards.scr.reward import SelfConsistency
from rwm_lit.training.datamodule import Rollouts
from rwm_lit.training.module import Agent

ROLES = {
    "seed_everything": Role.FIXED | Role.WARM_START | Role.INCIDENTAL,
    "checkpoint_every": Role.INCIDENTAL,
    "init_from": Role.FIXED | Role.WARM_START | Role.INCIDENTAL,  # the history says what it held
    "trainer": Role.LOCAL | Role.INCIDENTAL,
    **roles_in(Agent, "model"),
    **roles_in(Rollouts, "data"),
    **roles_in(WarmStartConfig, "warm_start", Role.FIXED | Role.WARM_START),
    **roles_in(SelfConsistency, "scr"),
    **roles_in(Judge, "judge"),
}


def having(role: Role, names: Iterable[str]) -> list[str]:
    """The settings among `names` that have any of these roles."""
    return [k for k in names if role & ROLES.get(k, ROLES.get(k.partition(".")[0], Role.NONE))]


def defining(resolved: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that tell runs apart: those that are not incidental."""
    incidental = having(Role.INCIDENTAL, resolved)
    found = {name: value for name, value in resolved.items() if name not in incidental}
    return found | {"warm_start.shared": bool(found["warm_start.shared"])}  # a file for each seed
