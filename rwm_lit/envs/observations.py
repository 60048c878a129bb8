"""Reading pictures and text out of whatever an environment returns."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

MAX_PICTURES, MAX_SIDE, MAX_CHARACTERS = 16, 4096, 16_384  # a turn


def as_frame(value: Any, source: str, opaque: bool = False) -> Frame:
    """An RGB frame from grey, RGB or RGBA values in either channel order, or from a PIL image."""
    array = np.asarray(value.convert("RGB") if isinstance(value, Image.Image) else value)
    found = f"an array of shape {array.shape}" if array.ndim else reprlib.repr(value)
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if not (
        array.ndim == 3
        and array.shape[2] in (1, 3, 4)
        and array.size
        and array.dtype.kind in "biuf"
    ):
        raise UserError(f"{source} {found}; a picture is [height, width, 3]")
    if max(array.shape) > MAX_SIDE:
        raise UserError(f"{source} {found}, over the limit of {MAX_SIDE} pixels a side")
    if array.dtype != np.uint8:
        low, high = array.min(), array.max()
        if not 0 <= low <= high <= 255:
            raise UserError(f"{source} values from {low} to {high}; use 0 to 255, or 0.0 to 1.0")
        array = (array * (255.0 if high <= 1 else 1.0)).round().astype(np.uint8)
    if opaque and array.shape[2] == 4 and array[..., 3].min() < 255:
        raise UserError(
            f"{source} {found}, which may be four stacked frames or a transparent picture; give "
            "a tuple of pictures, or RGB"
        )
    return np.array(array[..., :3] if array.shape[2] > 1 else array.repeat(3, axis=2), order="C")


def frames_at(observation: Any, key: str) -> list[Frame]:
    """The pictures under a key. There may be none, one, or a tuple of them."""
    value = value_at(observation, key, "images")
    values = value if isinstance(value, tuple) else [] if value is None else [value]
    return [as_frame(own, f"the observation's {key} is", opaque=True) for own in values]


def value_at(observation: Any, key: str, setting: str) -> Any:
    """`observation` is the whole of it, and dots lead into nested keys."""
    if isinstance(observation, Mapping) and key in observation:
        return observation[key]
    if key == "observation":
        return observation
    outer, _, inner = key.partition(".")
    if inner and isinstance(observation, Mapping) and outer in observation:
        return value_at(observation[outer], inner, setting)
    keys = (
        f"its keys are {list(observation)}" if isinstance(observation, Mapping) else "it has none"
    )
    raise UserError(f"data.env.{setting} names {key}, which is no key of the observation; {keys}")


def text_of(observation: Any, keys: Sequence[str] | None) -> str:
    """The values under `keys`, or else every string. Several stand after their keys."""
    if keys is None:
        found = list(_strings(observation, ""))
    else:
        values = ((key, value_at(observation, key, "text")) for key in keys)
        found = [(key, x.tolist() if isinstance(x, np.ndarray) else x) for key, x in values]
    text = "\n".join(f"{key}: {x}" if key and len(found) > 1 else str(x) for key, x in found)
    return text.encode(errors="replace").decode()  # a lone surrogate would stop the tokenizer


def check_limits(frames: Sequence[Frame], text: str) -> None:
    if len(frames) > MAX_PICTURES:
        raise UserError(f"a turn has {len(frames)} pictures, over the limit of {MAX_PICTURES}")
    if len(text) > MAX_CHARACTERS:
        raise UserError(
            f"a turn has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}"
        )


def _strings(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _strings(inner, f"{key}.{name}" if key else str(name))
    elif isinstance(value, tuple | list):
        for inner in value:
            yield from _strings(inner, key)
