"""Finding the results that a report's arguments stand for."""

from collections.abc import Iterable
from pathlib import Path
from shlex import quote

from rwm_lit.errors import UserError
from rwm_lit.evaluation.result import FOLDER, Result


def read_results(arguments: Iterable[str]) -> dict[Path, Result]:
    results = {}
    for argument in arguments:
        name, path = None, Path(argument).expanduser()
        if "=" in argument and not path.exists():
            name, _, rest = argument.rpartition("=")
            path = Path(rest).expanduser()
        for file in _files(path):
            result = Result.read(file)
            results[file.resolve()] = result.model_copy(update={"name": name or result.name})
    return results


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted([*path.glob("*.json"), *path.glob(f"{FOLDER}/*.json")]):
        return files
    raise UserError(
        f"{path} holds no result; first run: python -m rwm_lit.evaluate {quote(str(path))}"
    )
