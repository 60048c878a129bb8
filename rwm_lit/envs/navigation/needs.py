"""The instructions that name a navigator's target, or a need that it meets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from rwm_lit.envs.task import Split

NEEDS: dict[str, list[str]] = yaml.safe_load(Path(__file__).with_name("needs.yaml").read_bytes())


def wordings(name: str, split: Split) -> Sequence[str]:
    *train, val, test = NEEDS[name]
    return {"train": train, "val": [val], "test": [test]}[split]


def naming(name: str) -> str:
    return f"Your target: {name}."


def needing(wording: str) -> str:
    return f"{wording}. Your target is what would help."


def instruction_for(name: str, common_sense: bool, split: Split, rng: np.random.Generator) -> str:
    return needing(str(rng.choice(wordings(name, split)))) if common_sense else naming(name)
