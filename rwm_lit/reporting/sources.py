"""Finding the results that a report's arguments stand for."""

import os
from collections.abc import Iterable
from pathlib import Path
from shlex import quote

from rwm_lit.errors import UserError
from rwm_lit.evaluation.result import FOLDER, Result


def read_results(arguments: Iterable[str], split: str | None) -> dict[Path, Result]:
    results = {}
    for argument in arguments:
        name, path = _name_and_path(argument)
        for file, result in _results_at(path, split).items():
            results[file.resolve()] = result.model_copy(update={"name": name or result.name})
    return results


def _name_and_path(argument: str) -> tuple[str, Path]:
    """Either may hold a `=`."""
    cuts = [(argument[:i], argument[i + 1 :]) for i, sign in enumerate(argument) if sign == "="]
    for name, path in ("", argument), *cuts:
        if os.path.exists(os.path.expanduser(path)):
            return name, Path(path).expanduser()
    raise UserError(f"there is no run or result at {argument}")


def _results_at(path: Path, split: str | None) -> dict[Path, Result]:
    if not path.is_dir():
        return {path: Result.read(path)}
    files = sorted([*path.glob("*.json"), *path.glob(f"{FOLDER}/*.json")])
    found = {file: Result.read(file) for file in files}
    for wanted in [split] if split else ["test", "val"]:
        if chosen := {file: r for file, r in found.items() if r.protocol.split == wanted}:
            return chosen
    command = f"python -m rwm_lit.evaluate {quote(str(path))}" + f" --split {split}" * bool(split)
    raise UserError(f"{path} holds no result; first run: {command}")
