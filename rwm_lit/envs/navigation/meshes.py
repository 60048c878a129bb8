"""Triangles for the renderer: [corners, x y z red green blue], with the light painted on."""

import io
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwm_lit.envs.navigation.furniture import MODELS
from rwm_lit.envs.simulated import INSTALL, optional
from rwm_lit.errors import UserError

Corners = NDArray[np.float32]

DETAIL = 0.015  # metres: about a pixel at 1.5 m. Corners nearer than this become one
LIGHT = np.array([-0.35, 0.75, -0.56])
WALL_HEIGHT, SKIRTING, TILE = 2.7, 0.12, 0.5


def furniture(library: str, name: str) -> Corners:
    """The model's mesh, standing on the origin with its front towards -z."""
    trimesh, model = optional("trimesh", "rooms"), MODELS[name]
    archive, path = _open(library), Path(_catalogue(library)[model.id].lstrip("/"))
    files = {
        Path(file).name: io.BytesIO(archive.read(file))
        for file in archive.namelist()
        if Path(file).parent == path.parent
    }
    resolver = trimesh.resolvers.ZipResolver(files)
    scene = trimesh.load_scene(files[path.name], "obj", resolver, process=False)
    parts = [part for part in scene.geometry.values() if not _is_glass(part)]
    corners = np.concatenate([part.triangles for part in parts]) * [1, 1, -1]
    colours = np.concatenate([_face_colours(part) for part in parts])
    low, high = corners.min((0, 1)), corners.max((0, 1))
    size = [model.width, model.height, model.depth]
    corners = ((corners - low) / (high - low) - [0.5, 0, 0.5]) * size
    corners, kept = _simplified(corners)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facing = abs(normals @ LIGHT) / np.linalg.norm(normals, axis=1).clip(min=1e-12)
    # Black would hide all shape, so even it gets a little of the light.
    return _painted(corners, (0.1 + 0.9 * colours[kept]) * (0.45 + 0.6 * facing[:, None]))


def room(width: float, depth: float, seed: int) -> Corners:
    rng = np.random.default_rng(seed)
    wall, ground = (
        rng.uniform(0.68, 0.76, 3),
        rng.uniform(0.42, 0.48, 3) + np.array([0.08, 0.04, 0]),
    )
    quads, colours = list[Any](), []
    xs, zs = (np.append(np.arange(0, side, TILE), side) for side in (width, depth))
    for i in range(len(xs) - 1):
        for j in range(len(zs) - 1):
            quads.append([(xs[i + a], 0, zs[j + b]) for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))])
            colours.append(ground * (0.94 if (i + j) % 2 else 1))
    ends = [(0, 0), (width, 0), (width, depth), (0, depth)]
    for side, ((x0, z0), (x1, z1)) in enumerate(zip(ends, ends[1:] + ends[:1], strict=True)):
        for low, high, shade in (0, SKIRTING, 0.6), (SKIRTING, WALL_HEIGHT, 1):
            quads.append([(x0, low, z0), (x1, low, z1), (x1, high, z1), (x0, high, z0)])
            colours.append(wall * shade * (0.92 if side % 2 else 1))
    triangles = np.array(quads)[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3, 3)
    return _painted(triangles, np.repeat(colours, 2, axis=0))


def _painted(triangles: NDArray[Any], colours: NDArray[Any]) -> Corners:
    return np.hstack([triangles.reshape(-1, 3), colours.repeat(3, axis=0)]).astype(np.float32)


def _simplified(triangles: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Merges the corners in each small cube. Gives the triangles that survive, and their places."""
    points = triangles.reshape(-1, 3)
    cubes = np.floor(points / DETAIL).astype(np.int64) @ [1, 2**20, 2**40]
    _, cube = np.unique(cubes, return_inverse=True)
    means = np.stack([np.bincount(cube, axis) for axis in points.T], 1) / np.bincount(cube)[:, None]
    faces = np.sort(cube.reshape(-1, 3))
    _, kept = np.unique(faces, axis=0, return_index=True)
    kept = kept[(np.diff(faces[kept]) > 0).all(1)]
    return means[faces[kept]], kept


def _is_glass(part: Any) -> bool:
    settings = getattr(getattr(part.visual, "material", None), "kwargs", {})
    return float(np.ravel(settings.get("d", 1))[0]) < 0.9


def _face_colours(part: Any) -> NDArray[Any]:
    if (material := getattr(part.visual, "material", None)) is None:
        colour = part.visual.main_color[:3]
    elif material.image is not None and part.visual.uv is not None:
        colour = np.asarray(material.image.convert("RGB")).mean((0, 1))  # too fine to be seen
    else:
        colour = material.diffuse[:3]
    return np.tile(colour / 255, (len(part.faces), 1))


@cache
def _open(library: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(Path(library).expanduser())
    except (OSError, zipfile.BadZipFile) as error:
        raise UserError(
            f"cannot read the furniture at {library} (data.simulators.furniture); {INSTALL}, "
            "or: apt-get install sweethome3d-furniture"
        ) from error


@cache
def _catalogue(library: str) -> dict[str, str]:
    """Each model's file, by its id."""
    name, archive = "PluginFurnitureCatalog.properties", _open(library)
    lines = archive.read(name).decode("latin-1").splitlines() if name in archive.namelist() else []
    entries = dict(line.split("=", 1) for line in lines if "=" in line)
    files = {
        text.partition("#")[2]: entries[key.replace("id", "model")]
        for key, text in entries.items()
        if key.startswith("id#")
    }
    if any(model.id not in files for model in MODELS.values()):
        raise UserError(f"data.simulators.furniture is {library}; it must be BlendSwap-CC-0.sh3f")
    return files
