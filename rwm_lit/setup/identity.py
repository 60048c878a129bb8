"""How a run records a user's own rewards and callbacks."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def identity_of(thing: object, specs: Sequence[Any]) -> str:
    """A user's object as its class and arguments: the config's, or the plain ones that it kept."""
    name = type(thing).__qualname__
    if given := [
        dict(spec.get("init_args", {}).items())
        for spec in specs
        if spec.class_path.endswith(f".{name}")
    ]:
        return name + "".join(
            f"({', '.join(f'{k}={x!r}' for k, x in own.items())})" for own in given
        )
    arguments = inspect.signature(type(thing)).parameters
    values = ((k, getattr(thing, k, getattr(thing, f"_{k}", thing))) for k in arguments)
    return f"{name}({', '.join(f'{k}={x!r}' for k, x in values if _is_plain(x))})"


def _is_plain(value: object) -> bool:
    """Whether its repr is the same in every process."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | Path | None)
