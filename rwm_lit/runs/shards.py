"""The tensors of a large or sharded checkpoint, through `torch.distributed.checkpoint`.

Such a checkpoint's file is an index, with meta tensors in place of its own. Those are in parts
under `shards/`, which are written first and never change, so replacing the index is atomic.
"""

import pickle
import shutil
import uuid
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.utils._pytree import tree_map

from rwm_lit.errors import UserError
from rwm_lit.utils import distributed

FOLDER = "shards"
READ_BYTES = 2**22


class Part(TypedDict):
    folder: str
    checksums: dict[str, int]  # by file


class Slot(NamedTuple):
    """Where a checkpoint holds a tensor."""

    part: str  # a network's role, or `moments-N`
    key: str
    holder: dict[str, Any]
    name: str


def write(checkpoint: Mapping[str, Any], folder: Path, kept: Mapping[str, Part]) -> dict[str, Any]:
    """Write each part that is not `kept`, and return the index. Every rank must call this."""
    containers = {name: checkpoint.get(name, []) for name in ("state_dict", "optimizer_states")}
    index = {**checkpoint, **tree_map(lambda leaf: leaf, containers)}  # with containers of its own
    tensors, stand_ins = defaultdict[str, dict[str, Tensor]](dict), {}
    for part, key, holder, name in _slots(index):
        tensor = holder[name]
        if (part, id(tensor)) not in stand_ins:  # tied weights are stored once
            stand_ins[part, id(tensor)] = torch.empty(
                tensor.shape, dtype=tensor.dtype, device="meta"
            )
            tensors[part][key] = tensor.detach()
        holder[name] = stand_ins[part, id(tensor)]
    stamp = distributed.all_gather(uuid.uuid4().hex[:8])[0]
    index[FOLDER] = {
        part: kept.get(part) or _write_part(own, folder / FOLDER / f"{part}-{stamp}")
        for part, own in tensors.items()
    }
    return index


def read(
    index: dict[str, Any],
    folder: Path,
    parts: Collection[str] | None = None,
    target: Callable[[Slot, Tensor], Tensor | None] = lambda *_: None,
) -> None:
    """Put these parts' tensors into the index. Of a `target` that is sharded, only that is read."""
    tensors, targets = defaultdict[str, dict[str, Tensor]](dict), {}
    for slot in list(_slots(index)) if FOLDER in index else ():
        if parts is None or slot.part in parts:
            if (stand_in := slot.holder[slot.name]) not in targets:
                own = target(slot, stand_in)
                targets[stand_in] = torch.empty_like(stand_in, device="cpu") if own is None else own
                tensors[slot.part][slot.key] = targets[stand_in]
            slot.holder[slot.name] = targets[stand_in]
    for part, own_tensors in tensors.items():
        with _plain_errors():
            reader = _Reader(folder / FOLDER / index[FOLDER][part]["folder"])
            dcp.load(own_tensors, storage_reader=reader, no_dist=True)  # type: ignore[attr-defined]


def only_policy(index: Mapping[str, Any]) -> dict[str, Any]:
    """An index without the critic and the moments."""
    roles = "actor", "reference"
    return {
        **index,
        "state_dict": {k: x for k, x in index["state_dict"].items() if k.startswith(roles)},
        "optimizer_states": [],
        FOLDER: {k: part for k, part in index[FOLDER].items() if k in roles},
    }


def first_damaged(index: Mapping[str, Any], folder: Path) -> Path | None:
    for part in index.get(FOLDER, {}).values():
        for name, expected in part["checksums"].items():
            path: Path = folder / FOLDER / part["folder"] / name
            if not path.is_file() or _checksum(path) != expected:
                return path
    return None


def remove_unused(folder: Path) -> None:
    """Delete the parts that no checkpoint in the folder names, whatever that is called."""
    used = set()
    for path in filter(zipfile.is_zipfile, folder.iterdir()) if (folder / FOLDER).exists() else ():
        with suppress(RuntimeError, pickle.UnpicklingError, LookupError, TypeError):
            index = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
            used |= {part["folder"] for part in index[FOLDER].values()}
    for part in folder.glob(f"{FOLDER}/*-{'[0-9a-f]' * 8}"):
        if part.name not in used:
            shutil.rmtree(part)


def _slots(checkpoint: Mapping[str, Any]) -> Iterator[Slot]:
    for name in checkpoint["state_dict"]:
        yield Slot(name.partition(".")[0], name, checkpoint["state_dict"], name)
    for i, optimizer in enumerate(checkpoint["optimizer_states"]):
        for weight, state in optimizer["state"].items():
            for name in (name for name, value in state.items() if isinstance(value, Tensor)):
                yield Slot(f"moments-{i}", f"{weight}.{name}", state, name)


def _write_part(tensors: dict[str, Tensor], folder: Path) -> Part:
    with _plain_errors():
        dcp.save(tensors, checkpoint_id=folder, no_dist=distributed.world_size() == 1)  # type: ignore[attr-defined]
    # Each rank sums what it wrote. Only the first is sure to see the file of metadata yet.
    own = [
        *folder.glob(f"__{distributed.rank()}_*"),
        *[folder / ".metadata"] * (not distributed.rank()),
    ]
    sums = distributed.all_gather({path.name: _checksum(path) for path in own})
    return Part(folder=folder.name, checksums={k: x for found in sums for k, x in found.items()})


def _checksum(path: Path) -> int:
    stat = path.stat()
    return _crc(path, stat.st_ino, stat.st_size, stat.st_ctime_ns)


@cache  # a command opens a checkpoint several times
def _crc(path: Path, *version: int) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(READ_BYTES):
            crc = zlib.crc32(block, crc)
    return crc


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Raise a rank's own error, such as a full disk, and not torch's list of them."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            yield
    except dcp.CheckpointException as error:  # type: ignore[attr-defined]
        raise next(iter(error.failures.values()))[0] from None


class _Reader(dcp.FileSystemReader):  # type: ignore[name-defined,misc]
    """torch unpickles the metadata freely, and no code in a checkpoint may run."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        with (folder / ".metadata").open("rb") as file:
            self._metadata = _Unpickler(file).load()

    def read_metadata(self, *_: Any, **__: Any) -> Any:
        return self._metadata


class _Unpickler(pickle.Unpickler):
    _RECORDS = "torch.distributed.checkpoint.metadata", "torch.distributed.checkpoint.filesystem"
    _NAMES = (
        "Metadata",
        "MetadataIndex",
        "TensorProperties",
        "StorageMeta",
        "_StorageInfo",
        "_MEM_FORMAT_ENCODING",
    )

    def find_class(self, module: str, name: str) -> Any:
        records = *self._NAMES, "TensorStorageMetadata", "ChunkStorageMetadata"
        if (
            (module in self._RECORDS and name in records)
            or (
                module == "torch"
                and (name == "Size" or isinstance(vars(torch).get(name), torch.dtype))
            )
            or (module, name) in (("torch.serialization", "_get_layout"), ("pathlib", "PosixPath"))
        ):
            return super().find_class(module, name)
        raise UserError(f"a checkpoint's metadata names code to run: {module}.{name}")
