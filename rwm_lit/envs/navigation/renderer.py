"""Drawing a room without a screen, through OpenGL. A process needs only one of these."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwm_lit.envs.navigation import meshes
from rwm_lit.envs.navigation.floor import FIELD_OF_VIEW, Pose
from rwm_lit.envs.navigation.layout import EYE_HEIGHT, Layout
from rwm_lit.envs.simulated import INSTALL, optional
from rwm_lit.episode import Frame
from rwm_lit.errors import UserError

NEAR, FAR, CEILING = 0.05, 12.0, (0.88, 0.88, 0.86)
VERTEX_SHADER = """#version 330
uniform mat4 transform; in vec3 position; in vec3 colour; flat out vec3 paint;
void main() { gl_Position = transform * vec4(position, 1); paint = colour; }"""
FRAGMENT_SHADER = """#version 330
flat in vec3 paint; out vec4 pixel;
void main() { pixel = vec4(paint, 1); }"""


class Renderer:
    def __init__(self) -> None:
        moderngl = optional("moderngl", "rooms")
        try:
            self._gl = moderngl.create_context(standalone=True, backend="egl")
        except Exception as error:  # its loader raises the base class
            raise UserError(
                f"Rooms found no OpenGL driver ({error}); {INSTALL}, "
                "or: apt-get install libegl1 libgl1 libgl1-mesa-dri"
            ) from error
        self._gl.gc_mode = "auto"
        self._gl.enable(moderngl.DEPTH_TEST)
        self._program = self._gl.program(VERTEX_SHADER, FRAGMENT_SHADER)
        self._canvas = cache(lambda pixels: self._gl.simple_framebuffer((pixels, pixels)))
        self._furniture = cache(lambda library, name: self.upload(meshes.furniture(library, name)))

    def upload(self, corners: meshes.Corners) -> Any:
        buffer = self._gl.buffer(corners.tobytes())
        return self._gl.vertex_array(self._program, [(buffer, "3f 3f", "position", "colour")])

    def draw(self, layout: Layout, shell: Any, pose: Pose, library: str, pixels: int) -> Frame:
        """`shell` is the room's uploaded floor and walls."""
        canvas, camera = self._canvas(pixels), _camera(pose)
        canvas.use()
        canvas.clear(*CEILING)
        for piece in layout.pieces:
            spot, radius = (piece.x, piece.z), math.hypot(*piece.reach)
            outside = math.radians(min(90, abs(pose.bearing(spot)) - FIELD_OF_VIEW / 2))
            if pose.pitch or pose.distance(spot) * math.sin(outside) < radius:
                placed = _placement(Pose(*spot, piece.heading), height=0)
                self._paint(self._furniture(library, piece.name), camera @ placed)
        self._paint(shell, camera)
        return np.frombuffer(canvas.read(), np.uint8).reshape(pixels, pixels, 3)[::-1].copy()

    def _paint(self, shape: Any, transform: NDArray[Any]) -> None:
        self._program["transform"].write(transform.T.astype(np.float32).tobytes())
        shape.render()


@cache
def renderer() -> Renderer:
    return Renderer()


def _placement(pose: Pose, height: float) -> NDArray[Any]:
    """From a body's own right, up and ahead to the room's x, y and z."""
    heading, pitch = math.radians(pose.heading), math.radians(pose.pitch)
    right = np.array([math.cos(heading), 0, -math.sin(heading)])
    level, up = np.array([math.sin(heading), 0, math.cos(heading)]), np.array([0, 1, 0])
    ahead = math.cos(pitch) * level - math.sin(pitch) * up
    above = math.sin(pitch) * level + math.cos(pitch) * up
    return np.vstack(
        [np.column_stack([right, above, ahead, (pose.x, height, pose.z)]), [0, 0, 0, 1]]
    )


def _camera(pose: Pose) -> NDArray[Any]:
    zoom, span = 1 / math.tan(math.radians(FIELD_OF_VIEW / 2)), FAR - NEAR
    depth = [0, 0, (FAR + NEAR) / span, -2 * FAR * NEAR / span]
    lens = np.array([[zoom, 0, 0, 0], [0, zoom, 0, 0], depth, [0, 0, 1, 0]])
    return np.asarray(lens @ np.linalg.inv(_placement(pose, EYE_HEIGHT)))
