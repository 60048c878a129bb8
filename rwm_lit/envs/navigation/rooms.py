"""Rooms: generated, furnished rooms that any CPU can draw."""

from rwm_lit.config import SimulatorConfig
from rwm_lit.envs.navigation import meshes
from rwm_lit.envs.navigation.env import NavigationEnv
from rwm_lit.envs.navigation.floor import Pose
from rwm_lit.envs.navigation.layout import Layout, draw_layout
from rwm_lit.envs.navigation.renderer import renderer
from rwm_lit.envs.task import Split
from rwm_lit.episode import Frame


class RoomsEnv(NavigationEnv):
    def __init__(
        self,
        split: Split = "train",
        common_sense: bool = False,
        pixels: int = 255,
        furniture: str = SimulatorConfig.furniture,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(split, common_sense, pixels, render_mode)
        self._library = furniture

    def _draw_level(self) -> str:
        return draw_layout(self.split, self.common_sense, self.np_random).text

    def _load(self, level: str) -> None:
        self._layout = layout = Layout.parse(level)
        self.instruction, self.pose, self._floor = layout.instruction, layout.start, layout.floor()
        self._target = layout.pieces[0].name
        self._things = {piece.name: (piece.x, piece.z) for piece in reversed(layout.pieces)}
        self._shell = renderer().upload(meshes.room(*layout.size, layout.colours))

    def _moved(self, action: int) -> Pose:
        return self._floor.moved(self.pose, action)

    def _frame(self) -> Frame:
        return renderer().draw(self._layout, self._shell, self.pose, self._library, self.pixels)
