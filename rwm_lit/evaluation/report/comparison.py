"""Finding results, checking that they are comparable, and sorting them by method and task."""

import difflib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np

from rwm_lit.errors import UserError, log
from rwm_lit.evaluation.report import statistics
from rwm_lit.evaluation.report.statistics import Cell, Estimate
from rwm_lit.evaluation.result import FOLDER, Result

OVERALL = "overall"


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: dict[str, dict[str, Estimate]]  # by method, then by column; a cell may be missing
    note: str
    signed: bool = False


class Comparison:
    def __init__(self, results: Mapping[Path, Result]) -> None:
        self.cells: dict[tuple[str, str], dict[int, Result]] = {}  # by method and task, then seed
        _refuse_mixtures(results)
        for result in results.values():
            self.cells.setdefault((result.name, result.task), {})[result.seed] = result
        self.methods = list(dict.fromkeys(method for method, _ in self.cells))
        self.tasks = sorted({task for _, task in self.cells})
        self.protocol = next(iter(results.values())).protocol
        self._columns = {task: [task] for task in self.tasks}
        if len(self.tasks) > 1:
            self._columns[OVERALL] = self.tasks

    def success(self) -> Table:
        rows: dict[str, dict[str, Estimate]] = {method: {} for method in self.methods}
        for method, row in rows.items():
            for column, tasks in self._columns.items():
                if cells := self._scores(method, tasks):
                    row[column] = statistics.over_seeds(cells)
                if cells and column != OVERALL and len(cells[0]) == 1:
                    (only,) = self.cells[method, column].values()
                    row[column] = Estimate(only.success, *only.success_interval, seeds=1)
        for (_, task), by_seed in self.cells.items():
            for name, score in next(iter(by_seed.values())).yardsticks.items():
                exact = Estimate(score, None, None, seeds=0)
                rows.setdefault(f"({name.replace('_', ' ')})", {})[task] = exact
        protocol = self.protocol
        note = (
            f"Each result is {protocol.episodes} episodes on {protocol.levels} {protocol.split} "
            f"levels, at temperature {protocol.temperature:g} with up to "
            f"{protocol.max_reply_tokens} tokens a reply. A cell is the mean over n seeds with "
            "Student's 95% interval; with one seed, the interval is over levels alone."
        )
        if OVERALL in self._columns:
            note += " Overall is the unweighted mean of the columns, for seeds that have them all."
        return Table("Success", list(self._columns), rows, note)

    def differences(self, baseline: str) -> Table:
        if baseline not in self.methods:
            raise UserError(f"--baseline is {baseline!r}; the rows are {self.methods}")
        rows = {
            method: {
                column: statistics.difference(ours, theirs)
                for column, tasks in self._columns.items()
                if (ours := self._scores(method, tasks))
                and (theirs := self._scores(baseline, tasks))
            }
            for method in self.methods
            if method != baseline
        }
        note = (
            "Differences are paired by level, and by seed where both rows have the same seeds. "
            "The 95% interval covers both, and is not corrected for the number of comparisons."
        )
        return Table(f"Difference from {baseline}", list(self._columns), rows, note, signed=True)

    def _scores(self, method: str, tasks: Sequence[str]) -> list[Cell]:
        """A method's scores on each task. It is empty unless some seed has every task."""
        cells = [
            {s: np.array(r.success_by_level) for s, r in self.cells.get((method, task), {}).items()}
            for task in tasks
        ]
        return list(cells) if statistics.common_seeds(cells) else []


def _refuse_mixtures(results: Mapping[Path, Result]) -> None:
    first_of: dict[Any, Path] = {}  # the first result in each group

    def require_same(group: Any, path: Path, describe: Any, what: str, advice: str) -> None:
        other = first_of.setdefault(group, path)
        a, b = describe(results[other]), describe(results[path])
        if differing := [key for key in a if key in b and a[key] != b[key]]:
            key = differing[0]
            raise UserError(
                f"{other} and {path} differ in {what}: {key} is {a[key]!r} and {b[key]!r}; {advice}"
            )

    apart, rename = "report them apart", "give one a row of its own with NAME=PATH"
    for path, result in results.items():
        cell = result.name, result.task
        require_same((), path, _sampling, "protocol", apart)
        require_same(result.task, path, _levels, "protocol", apart)
        require_same(cell, path, _training, "settings", rename)
        if (other := first_of.setdefault((*cell, result.seed), path)) != path:
            raise UserError(f"{other} and {path} are both seed {result.seed} of one cell; {rename}")


def _sampling(result: Result) -> dict[str, Any]:
    return result.protocol.model_dump(exclude={"env", "levels_digest"})


def _levels(result: Result) -> dict[str, Any]:
    return result.protocol.env | {"the levels' digest": result.protocol.levels_digest}


def _training(result: Result) -> dict[str, Any]:
    return (
        {"history": [], "rewards": [], "callbacks": []}
        | result.settings
        | {"iteration": result.iteration}
    )


def read_results(
    arguments: Iterable[str], split: str | None, by: Sequence[str] = ()
) -> dict[Path, Result]:
    results = {}
    for argument in arguments:
        name, path = _name_and_path(argument)
        for file, result in _results_at(path, split).items():
            values = ", ".join(f"{key} {_setting(result, key, file)}" for key in by)
            row = ", ".join(filter(None, [name, values])) or result.name
            results[file.resolve()] = result.model_copy(update={"name": row})
    return results


def _setting(result: Result, key: str, file: Path) -> Any:
    if key not in result.settings:
        near = difflib.get_close_matches(key, result.settings, n=1)
        raise UserError(f"--by is {key}, which {file} lacks" + "".join(f"; try {k}" for k in near))
    return result.settings[key]


def _name_and_path(argument: str) -> tuple[str, Path]:
    """Split `NAME=PATH`, where either part may hold a `=`."""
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
    for wanted in [split] if split else ["test", "val", "train"]:
        if chosen := {file: r for file, r in found.items() if r.protocol.split == wanted}:
            return _latest(chosen) if any(path.glob(f"{FOLDER}/*.json")) else chosen
    command = f"python -m rwm_lit.evaluate {quote(str(path))}" + f" --split {split}" * bool(split)
    raise UserError(f"{path} holds no result; first run: {command}")


def _latest(results: Mapping[Path, Result]) -> dict[Path, Result]:
    """A run's result on each task: the last iteration's, at temperature 1, with most episodes."""
    by_cell = {}
    for file in sorted(results, key=lambda file: _standing(file, results[file])):
        by_cell[results[file].task, results[file].settings.get("filter_threshold")] = file
    if left_out := len(results) - len(by_cell):
        log.info(
            "taking %s, and leaving out %d more", ", ".join(map(str, by_cell.values())), left_out
        )
    return {file: results[file] for file in by_cell.values()}


def _standing(file: Path, result: Result) -> tuple[float, ...]:
    return (
        result.iteration or 0,
        result.protocol.temperature == 1,
        result.episodes,
        file.stat().st_mtime,
    )
