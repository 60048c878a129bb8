"""AI2-THOR's tasks, in the JSON that EmbodiedBench uses."""

import json
import re
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rwm_lit.config import MAX_LEVEL_BYTES, Finite
from rwm_lit.errors import UserError

SCENES = [f"FloorPlan{first + i}" for first in (1, 201, 301, 401) for i in range(30)]


class Position(BaseModel):
    x: Finite
    y: Finite
    z: Finite


class AgentPose(BaseModel):
    position: Position
    rotation: Finite | Position  # degrees about y, or about all three axes
    horizon: Finite

    @property
    def heading(self) -> float:
        return self.rotation.y if isinstance(self.rotation, Position) else self.rotation


class ThorTask(BaseModel):
    """`targetObjectIds` and all other keys are passed over: success goes by the position."""

    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    scene: str = Field(min_length=1)
    instruction: str = Field(min_length=1, max_length=2000)
    target_type: str = Field(alias="targetObjectType", min_length=1)
    target_position: Position
    agent_pose: AgentPose = Field(alias="agentPose")
    object_to_hide: list[str] | None = None  # as in EmbodiedBench, they stay in the scene


class _File(BaseModel):
    tasks: list[ThorTask] = Field(min_length=1)


def read_tasks(name: str) -> list[ThorTask]:
    path = Path(name).expanduser()
    try:
        if path.stat().st_size > MAX_LEVEL_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_LEVEL_BYTES // 2**20} MiB")
        return _File.model_validate(json.loads(path.read_bytes())).tasks
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top level, an object with `tasks`"
        raise UserError(f"{path}, at {where}: {first['msg']}") from error


def plain_name(object_type: str) -> str:
    """From "GarbageCan" to "garbage can"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", object_type).lower()
