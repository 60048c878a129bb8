"""The kinds of number that settings take, with their limits."""

from typing import Annotated

from pydantic import BeforeValidator, Field

MAX_BOARD_SIZE = 64
MAX_EPISODES = 65_536


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):  # YAML's `yes` and `off` would pass as 1 and 0
        raise ValueError("Input should be a number")
    return value


NUMBER = BeforeValidator(_not_a_switch)
Count = Annotated[int, NUMBER, Field(ge=1, le=1_000_000)]
Episodes = Annotated[int, NUMBER, Field(ge=1, le=MAX_EPISODES)]
Natural = Annotated[int, NUMBER, Field(ge=0, lt=2**32)]
Finite = Annotated[float, NUMBER, Field(allow_inf_nan=False)]
Positive = Annotated[float, NUMBER, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, NUMBER, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, NUMBER, Field(ge=0, le=1)]
BoardSize = Annotated[int, NUMBER, Field(ge=2, le=MAX_BOARD_SIZE)]
Turns = Annotated[int, NUMBER, Field(ge=1, le=1024)]
Window = Annotated[int, NUMBER, Field(ge=2, le=1024)]
Few = Annotated[int, NUMBER, Field(ge=1, le=256)]
Pixels = Annotated[int, NUMBER, Field(ge=4, le=2048)]
TilePixels = Annotated[int, NUMBER, Field(ge=4, le=128)]
ReplyTokens = Annotated[int, NUMBER, Field(ge=1, le=16_384)]
