"""Results sorted into rows (methods) and columns (tasks), once they are known to be comparable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rwm_lit.errors import UserError
from rwm_lit.evaluation.result import Result
from rwm_lit.reporting.statistics import Cell, Estimate, common_seeds, difference, over_seeds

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
                    row[column] = over_seeds(cells)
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
                column: difference(ours, theirs)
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
        """Empty unless some seed has every task."""
        cells = [
            {s: np.array(r.success_by_level) for s, r in self.cells.get((method, task), {}).items()}
            for task in tasks
        ]
        return list(cells) if common_seeds(cells) else []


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
    return result.settings | {"iteration": result.iteration}
