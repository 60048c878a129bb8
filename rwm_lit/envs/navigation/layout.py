"""Rooms' levels: furniture, a start, and a target that can be seen and reached from it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from rwm_lit.envs.navigation.floor import START_DISTANCES, TURN, Floor, Pose
from rwm_lit.envs.navigation.furniture import MODELS
from rwm_lit.envs.navigation.needs import instruction_for
from rwm_lit.envs.simulated import draw_for
from rwm_lit.envs.task import Split
from rwm_lit.errors import UserError

SIDES, PIECES, TRIES_A_PIECE = (6.0, 7.5), 7, 10
BODY, EYE_HEIGHT, GAP = 0.2, 1.3, 0.15  # the navigator's radius, and the room between pieces
# Fewer would let one blind walk solve 40% of levels, and more would leave no turns to look round.
MOVES = range(4, 7)


class Piece(NamedTuple):
    name: str
    x: float
    z: float
    heading: int  # of someone who faces its front

    @property
    def reach(self) -> tuple[float, float]:
        """Half of the object's footprint, along x and z."""
        _, width, depth, _ = MODELS[self.name]
        return (depth / 2, width / 2) if self.heading % 180 else (width / 2, depth / 2)

    def covers(self, x: float, z: float, margin: tuple[float, float]) -> bool:
        across, along = self.reach
        return abs(x - self.x) < across + margin[0] and abs(z - self.z) < along + margin[1]


class Layout(NamedTuple):
    size: tuple[float, float]
    pieces: tuple[Piece, ...]  # the first is the target
    start: Pose
    colours: int = 0  # a seed
    instruction: str = ""

    @classmethod
    def parse(cls, level: str) -> Layout:
        try:
            layout = JSON.validate_json(level)
        except ValidationError as error:
            raise UserError("a level of Rooms is the text that its info['level'] gives") from error
        if not layout.pieces or any(piece.name not in MODELS for piece in layout.pieces):
            raise UserError(f"a level of Rooms needs furniture from: {', '.join(MODELS)}")
        return layout

    @property
    def text(self) -> str:
        return JSON.dump_json(self).decode()

    def floor(self) -> Floor:
        return Floor(self.start, self.pieces[0][1:3], self._is_free)

    def _is_free(self, spots: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, z = spots[..., 0], spots[..., 1]
        free = (x > BODY) & (z > BODY) & (x < self.size[0] - BODY) & (z < self.size[1] - BODY)
        for piece in self.pieces:
            across, along = piece.reach
            free &= (abs(x - piece.x) >= across + BODY) | (abs(z - piece.z) >= along + BODY)
        return free


JSON = TypeAdapter(Layout)


def draw_layout(split: Split, common_sense: bool, rng: np.random.Generator) -> Layout:
    """The furniture alone decides the split, so no room is shared between two."""
    while True:
        layout = draw_for(split, lambda: _furnish(rng), lambda room: repr(sorted(room.pieces)))
        if layout.floor().moves_left.get((0, 0)) in MOVES:
            own = np.random.default_rng(colours := int(rng.integers(2**31)))  # Base draws no more
            instruction = instruction_for(layout.pieces[0].name, common_sense, split, own)
            return layout._replace(colours=colours, instruction=instruction)


def _furnish(rng: np.random.Generator) -> Layout | None:
    size = rng.uniform(*SIDES, 2).round(2)
    x, z = rng.uniform(0.6, size - 0.6).round(2).tolist()
    start, (width, depth) = Pose(x, z, TURN * int(rng.integers(4))), size.tolist()
    names = [list(MODELS)[i] for i in rng.permutation(len(MODELS))[:PIECES]]

    def piece_at(name: str, spot: list[float]) -> Piece:
        heading = round(Pose(x, z, 0).bearing((spot[0], spot[1])) / TURN) * TURN % 360
        return Piece(name, round(spot[0], 2), round(spot[1], 2), heading)

    def fits(new: Piece, others: list[Piece]) -> bool:
        across, along = new.reach
        return (
            across < new.x < width - across
            and along < new.z < depth - along
            and not new.covers(x, z, (2 * BODY, 2 * BODY))
            and not any(old.covers(new.x, new.z, (across + GAP, along + GAP)) for old in others)
        )

    angle, distance = rng.uniform(0, math.tau), rng.uniform(*START_DISTANCES)
    pieces = [piece_at(names[0], [x + distance * math.sin(angle), z + distance * math.cos(angle)])]
    if not fits(pieces[0], []):
        return None
    for name in names[1:]:
        tried = (piece_at(name, spot) for spot in rng.uniform(0, size, (TRIES_A_PIECE, 2)).tolist())
        good = (new for new in tried if fits(new, pieces) and not _hides(new, pieces[0], start))
        pieces += [new] if (new := next(good, None)) else []
    return Layout((width, depth), tuple(pieces), start)


def _hides(piece: Piece, target: Piece, eye: Pose) -> bool:
    """Whether it comes near the line of sight to the lower third of the target."""
    rise = MODELS[target.name].height / 3 - EYE_HEIGHT
    return any(
        piece.covers(eye.x + t * (target.x - eye.x), eye.z + t * (target.z - eye.z), (GAP, GAP))
        and MODELS[piece.name].height > EYE_HEIGHT + t * rise
        for t in (i / 12 for i in range(12))
    )
