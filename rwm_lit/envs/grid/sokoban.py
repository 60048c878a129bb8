"""Sokoban: its rules, its notation and a generator of rooms."""

from typing import NamedTuple

from rwm_lit.envs.grid.board import ACTIONS, NODE_BUDGET, Cell, neighbour
from rwm_lit.envs.grid.env import GridEnv, level_rows
from rwm_lit.envs.grid.level_notation import SOKOBAN_SYMBOLS, plain_level, sokoban_rows
from rwm_lit.envs.grid.sokoban_tiles import tile
from rwm_lit.envs.task import Split
from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

WITHOUT_MOVERS = str.maketrans("@$+*", "  ..")
TURN_CHANCE = 0.35
BRUSHES = (((0, 0),), ((0, 0), (0, 1)), ((0, 0), (1, 0)), ((0, 0), (0, 1), (1, 0), (1, 1)))


class Room(NamedTuple):
    shape: Cell
    floor: frozenset[Cell]
    targets: frozenset[Cell]
    boxes: frozenset[Cell]
    player: Cell

    @classmethod
    def parse(cls, level: str) -> Room:
        rows = level_rows(level, "#@+$*. -_")

        def cells(symbols: str) -> frozenset[Cell]:
            return frozenset(
                (y, x) for y, row in enumerate(rows) for x, s in enumerate(row) if s in symbols
            )

        players, boxes, targets = cells("@+"), cells("$*"), cells(".+*")
        if len(players) != 1:
            raise UserError(f"the level has {len(players)} players; it needs one")
        if not boxes or len(boxes) != len(targets):
            raise UserError(f"the level has {len(boxes)} boxes for {len(targets)} targets")
        shape = len(rows), max(map(len, rows))
        return cls(shape, cells("@+$*. -_"), targets, boxes, min(players))

    @property
    def text(self) -> str:
        height, width = self.shape
        return "\n".join("".join(self._symbol((y, x)) for x in range(width)) for y in range(height))

    @property
    def map(self) -> str:
        return self.text.translate(WITHOUT_MOVERS)

    @property
    def solved(self) -> bool:
        return self.boxes == self.targets

    @property
    def lost(self) -> bool:
        return False  # a stuck box does not end the episode

    def moved(self, action: int) -> Room:
        ahead, beyond = neighbour(self.player, action), neighbour(self.player, action, 2)
        if self._free(ahead):
            return self._with(self.boxes, ahead)
        if ahead in self.boxes and self._free(beyond):
            return self._with(self.boxes - {ahead} | {beyond}, ahead)
        return self

    def outcomes(self, action: int) -> list[Room]:
        return [self.moved(action)]

    def predecessors(self) -> list[Room]:
        """The rooms one move earlier: the player steps back, and may pull a box along."""
        rooms = []
        for action in ACTIONS:
            behind, ahead = neighbour(self.player, action, -1), neighbour(self.player, action)
            if self._free(behind):
                rooms.append(self._with(self.boxes, behind))
                if ahead in self.boxes:
                    rooms.append(self._with(self.boxes - {ahead} | {self.player}, behind))
        return rooms

    def _with(self, boxes: frozenset[Cell], player: Cell) -> Room:
        return Room(self.shape, self.floor, self.targets, boxes, player)

    def _free(self, cell: Cell) -> bool:
        return cell in self.floor and cell not in self.boxes

    def _symbol(self, cell: Cell) -> str:
        if cell not in self.floor:
            return "#"
        symbols = "@+" if cell == self.player else "$*" if cell in self.boxes else " ."
        return symbols[cell in self.targets]


class SokobanEnv(GridEnv[Room]):
    def __init__(
        self,
        split: Split = "train",
        size: int = 6,
        min_moves: int = 1,
        max_moves: int = 4,
        boxes: int = 1,
        tile_pixels: int = 16,
        render_mode: str | None = None,
    ) -> None:
        if size < 5:
            raise UserError(f"Sokoban's size is {size}; a push needs at least 5, walls included")
        super().__init__(split, size, range(min_moves, max_moves + 1), tile_pixels, render_mode)
        self.boxes = boxes

    def _generate(self) -> Room | None:
        """Search backwards from the solved room, so that the solution's length is known."""
        floor = self._carve()
        if len(floor) <= self.boxes:
            return None
        targets = frozenset(floor[i] for i in self.np_random.permutation(len(floor))[: self.boxes])
        solved = Room((self.size, self.size), frozenset(floor), targets, targets, floor[0])
        rooms = [solved._replace(player=cell) for cell in floor if cell not in targets]
        seen = set(rooms)
        for _ in range(self.moves[self.np_random.integers(len(self.moves))]):
            earlier = dict.fromkeys(before for room in rooms for before in room.predecessors())
            rooms = [room for room in earlier if room not in seen]
            seen.update(rooms)
            if not rooms or len(seen) > NODE_BUDGET:
                return None
        return rooms[self.np_random.integers(len(rooms))]

    def _carve(self) -> list[Cell]:
        """The floor that a random walk clears inside the wall border."""
        inside, steps = range(1, self.size - 1), self.size**2 // 2
        turns = (self.np_random.random(steps) < TURN_CHANCE).tolist()
        headings, brushes = self.np_random.integers(4, size=(2, steps)).tolist()
        y, x = self.np_random.integers(inside.start, inside.stop, 2).tolist()
        heading, floor = headings[0], set[Cell]()
        for turn, new_heading, brush in zip(turns, headings, brushes, strict=True):
            heading = new_heading if turn else heading
            y, x = (min(max(i, inside[0]), inside[-1]) for i in neighbour((y, x), heading))
            floor.update((y + down, x + right) for down, right in BRUSHES[brush])
        return sorted((y, x) for y, x in floor if y in inside and x in inside)

    def parse(self, level: str) -> Room:
        return Room.parse(plain_level(level, sokoban_rows, SOKOBAN_SYMBOLS))

    def _tiles(self) -> list[list[Frame]]:
        rows = self.board.text.split("\n")
        return [[tile(symbol, self.tile_pixels) for symbol in row] for row in rows]
