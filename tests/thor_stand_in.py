"""AI2-THOR's own Controller and Event, with a few lines for Unity. Importing this installs them.

The parameters that it accepts are those of the C# methods of the same names.
"""

import math
from types import SimpleNamespace

import ai2thor.controller
import numpy as np
from ai2thor.platform import CloudRendering
from ai2thor.server import Event

SIDE = 6.0  # of the room, which has a pillar in the middle
THINGS = {
    "Fridge": (0.3, 5.5),
    "HousePlant": (5.6, 0.4),
    "GarbageCan": (5.5, 5.5),
    "Egg": (0.3, 5.5),
}
BEARINGS = {"MoveAhead": 0, "MoveRight": 90, "MoveBack": 180, "MoveLeft": 270}


def free(x, z):
    return min(x, z) > 0.4 and max(x, z) < SIDE - 0.4 and max(abs(x - 3), abs(z - 3)) > 0.4


class Unity:
    unity_proc = None

    def __init__(self, pixels):
        self.buffer, self.pixels, self.log = bytearray(4 * pixels**2), pixels, []

    def send(self, action):
        self.log.append(arguments := dict(action))
        self.name, self.returned = action["action"], None
        arguments = {k: x for k, x in arguments.items() if k != "action"}
        self.worked = (
            getattr(self, "Move" if self.name in BEARINGS else self.name)(**arguments) is not False
        )

    def receive(self):
        objects = [
            {
                "objectId": f"{name}|{x}|{z}",
                "objectType": name,
                "position": {"x": x, "y": 0.0, "z": z},
                "openable": name == "Fridge",
                "isOpen": False,
                "parentReceptacles": ["Fridge|0.3|5.5"] if name == "Egg" else None,
                "axisAlignedBoundingBox": {"size": {"x": 1.0, "y": 1.0, "z": 1.0}},
            }
            for name, (x, z) in THINGS.items()
        ]
        agent = {
            "position": {"x": self.x, "y": 0.901, "z": self.z},
            "rotation": {"x": 0.0, "y": self.heading, "z": 0.0},
            "cameraHorizon": self.horizon + 1e-5,
        }
        sizes = {"screenWidth": self.pixels, "screenHeight": self.pixels}
        outcome = {"lastActionSuccess": self.worked, "errorCode": None, "errorMessage": ""}
        event = Event(
            {"agent": agent, "objects": objects, "actionReturn": self.returned, **sizes, **outcome}
        )
        colour = int(self.x * 40), int(self.z * 40), int(self.heading / 2), 255
        self.buffer[:] = np.tile(np.array(colour, np.uint8), self.pixels**2).tobytes()
        event.add_image(self.buffer)
        return event

    def Reset(self, sceneName, sequenceId):
        self.x, self.z, self.heading, self.horizon = 1.0, 1.0, 0.0, 0.0

    def Initialize(self, fieldOfView, gridSize, snapToGrid):
        self.grid = gridSize

    def ChangeQuality(self, quality):
        pass

    def DisableObject(self, objectId):
        pass

    def GetReachablePositions(self):
        line = np.arange(0, SIDE, self.grid).tolist()
        self.returned = [{"x": x, "y": 0.901, "z": z} for x in line for z in line if free(x, z)]

    def TeleportFull(self, position, rotation, horizon, standing, forceAction=False):
        self.x, self.z, self.heading, self.horizon = (
            position["x"],
            position["z"],
            rotation["y"],
            horizon,
        )

    def Move(self, moveMagnitude):
        angle = math.radians(self.heading + BEARINGS[self.name])
        x, z = (
            round(start + moveMagnitude * part(angle), 6)
            for start, part in ((self.x, math.sin), (self.z, math.cos))
        )
        if not (free(x, z) and free((x + self.x) / 2, (z + self.z) / 2)):
            return False
        self.x, self.z = x, z

    def RotateRight(self, degrees):
        self.heading = (self.heading + degrees) % 360

    def RotateLeft(self, degrees):
        self.RotateRight(-degrees)

    def LookDown(self, degrees):
        if not -30.1 < self.horizon + degrees < 60.1:
            return False
        self.horizon += degrees

    def LookUp(self, degrees):
        return self.LookDown(-degrees)


def start(self, platform, width, height, headless=False, gpu_device=None, **initialization):
    assert platform is CloudRendering
    self.server, self.width, self.height, self.headless = Unity(width), width, height, headless
    self._build, self.quality = SimpleNamespace(platform=platform), "Ultra"
    self.initialization_parameters = initialization
    self._scenes_in_build = set(self.ithor_scenes())
    self.reset("FloorPlan1")


ai2thor.controller.Controller.__init__ = start
