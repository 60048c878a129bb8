"""The table as a ManiSkill scene. All but the arm is built from boxes and balls."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sapien
from mani_skill.envs.sapien_env import BaseEnv
from mani_skill.sensors.camera import CameraConfig
from mani_skill.utils.sapien_utils import look_at

from rwm_lit.envs.manipulation import goals
from rwm_lit.envs.manipulation.goals import Goal, Start

BASE = sapien.Pose([-0.615, 0, 0])
EYE, GAZE, FIELD_OF_VIEW = (0.48, 0.18, 0.42), (0.02, -0.02, 0.07), 0.95
COLOURS = {
    goals.RED: (0.8, 0.02, 0.02),
    goals.GREEN: (0.02, 0.55, 0.05),
    goals.PURPLE: (0.3, 0.03, 0.6),
    "apple": (0.7, 0.02, 0.02),
    "leaf": (0.05, 0.4, 0.05),
    "table": (0.45, 0.33, 0.2),
    "target": (0.05, 0.2, 0.7),
    "dark": (0.02, 0.02, 0.02),
    "cabinet": (0.1, 0.16, 0.3),
    "drawer": (0.7, 0.7, 0.65),
}
BOARD = 6  # millimetres thick


class TableScene(BaseEnv):  # type: ignore[misc]
    SUPPORTED_REWARD_MODES = ("none",)

    def __init__(self, goal: Goal, starts: Mapping[str, Start], pixels: int) -> None:
        self._goal, self.starts, self._pixels = goal, starts, pixels
        super().__init__(
            obs_mode="none",
            robot_uids="panda",
            control_mode="pd_joint_pos",
            sim_backend="cpu",
            render_backend="cpu",
        )

    @property
    def _default_human_render_camera_configs(self) -> Any:
        size = self._pixels
        # Under the minimal shader, objects are flat silhouettes.
        return CameraConfig(
            "camera", look_at(EYE, GAZE), size, size, FIELD_OF_VIEW, 0.05, 5, shader_pack="default"
        )

    def _load_agent(self, options: dict[str, Any]) -> None:
        super()._load_agent(options, BASE)

    def _load_scene(self, options: dict[str, Any]) -> None:
        table = self.scene.create_actor_builder()
        _box(table, (-300, 0, -50), (1600, 2400, 100), "table")
        if isinstance(self._goal, goals.Place):
            for point in self._goal.targets.values():
                flat = sapien.Pose(_metres(point), [0.5**0.5, 0, 0.5**0.5, 0])
                table.add_cylinder_visual(flat, 0.05, 0.0005, _paint("target"))
        if isinstance(self._goal, goals.Align):
            table.add_box_visual(sapien.Pose(), [0.003, 0.25, 0.0005], _paint("dark"))
        table.initial_pose = sapien.Pose()
        table.build_static("table")
        self.objects = {name: self._object(name, start) for name, start in self.starts.items()}
        self.drawer = self._cabinet() if isinstance(self._goal, goals.Drawer) else None

    def _object(self, name: str, start: Start) -> Any:
        builder, (x, y, yaw) = self.scene.create_actor_builder(), start
        size, half_turn = goals.APPLE if name == "apple" else goals.CUBE, np.radians(yaw) / 2
        if name == "apple":
            builder.add_sphere_collision(radius=size / 2000)
            builder.add_sphere_visual(radius=size / 2000, material=_paint(name))
            builder.add_box_visual(
                sapien.Pose([0, 0.005, 0.025]), [0.003, 0.008, 0.003], _paint("leaf")
            )
        else:
            _box(builder, (0, 0, 0), (size, size, size), name)
        turned = [np.cos(half_turn), 0, 0, np.sin(half_turn)]
        builder.initial_pose = sapien.Pose(_metres((x, y, size / 2)), turned)
        built = builder.build(name)
        built.angular_damping = 20.0 if name == "apple" else 0.05  # no apple is a perfect ball
        return built

    def _cabinet(self) -> Any:
        """Build the cabinet. Its origin is the middle of its front, on the table."""
        (width, depth, height), builder = (
            goals.DRAWER_INSIDE,
            self.scene.create_articulation_builder(),
        )
        outer, top, middle = width + 6 * BOARD, height + 3 * BOARD, -depth / 2
        case = builder.create_link_builder()
        case.set_name("cabinet")
        _box(case, (0, middle - BOARD, top), (outer, depth + BOARD, BOARD), "cabinet")
        drawer = builder.create_link_builder(case)
        drawer.set_name("drawer")
        _box(drawer, (0, middle, BOARD / 2 + 1), (width, depth, BOARD), "drawer")
        _box(drawer, (0, 10, 30), (70, 12, 12), "dark")
        for sign in -1, 1:
            side = sign * (outer - BOARD) / 2, middle - BOARD, top / 2
            _box(case, side, (BOARD, depth + BOARD, top), "cabinet")
            centre = height / 2 + BOARD
            _box(drawer, (sign * width / 2, middle, centre), (BOARD, depth, height), "drawer")
            _box(drawer, (0, middle + sign * depth / 2, centre), (width, BOARD, height), "drawer")
        along_y = sapien.Pose(q=[0.5**0.5, 0, 0, 0.5**0.5])
        limits = [[0, goals.DRAWER_TRAVEL / 1000]]
        drawer.set_joint_name("slide")
        drawer.set_joint_properties("prismatic", limits, along_y, along_y, friction=0, damping=10)
        builder.initial_pose = sapien.Pose(_metres((*goals.CABINET_FRONT[:2], 0)))
        built = builder.build("cabinet", fix_root_link=True)
        built.set_qpos(np.array(limits[0][1:], np.float32))
        return built


def _box(builder: Any, centre: Sequence[float], size: Sequence[float], colour: str) -> None:
    pose, half = sapien.Pose(_metres(centre)), _metres(size) / 2
    builder.add_box_collision(pose, half)
    builder.add_box_visual(pose, half, _paint(colour))


def _paint(name: str) -> Any:
    return sapien.render.RenderMaterial(base_color=[*COLOURS[name], 1], roughness=0.8)


def _metres(millimetres: Sequence[float]) -> Any:
    return np.array(millimetres, np.float32) / 1000
