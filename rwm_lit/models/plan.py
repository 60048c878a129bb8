"""The engine's settings, decided for this machine before any weights load."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from rwm_lit.config import BackboneConfig, EngineConfig
from rwm_lit.errors import UserError, log
from rwm_lit.models.memory import Footprint, Savings, Workload
from rwm_lit.models.size import Size
from rwm_lit.models.sources import source_of
from rwm_lit.utils.host_memory import available_on_host

USABLE_SHARE = 0.88  # the rest is for the CUDA context, fragmentation and what the estimate misses
FEWEST_TOKENS = 64
LARGEST_FILE = 2**31  # a larger checkpoint is written in shards
CPU_CACHE_BYTES = 2**27
RECOMPUTE_SHARES = [eighths / 8 for eighths in range(9)]


@dataclass(frozen=True)
class Machine:
    device: torch.device
    ranks: int = 1
    local_ranks: int = 1  # on this host
    sharded: bool = False

    @cached_property
    def memory(self) -> float:
        """The bytes that one rank may use, as they were before the run loaded anything."""
        if self.device.type == "cuda":
            return torch.cuda.mem_get_info(self.device)[0] + torch.cuda.memory_reserved(self.device)
        return available_on_host() / self.local_ranks

    def compute_dtype(self, backbone: BackboneConfig) -> torch.dtype:
        if backbone.precision != "auto":
            return torch.bfloat16 if backbone.precision == "bf16" else torch.float32
        if self.device.type == "cuda":
            native = torch.cuda.get_device_properties(self.device).major >= 8
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native and not source_of(backbone).from_scratch else torch.float32


@dataclass
class Plan:
    """It changes only when memory runs out after all."""

    machine: Machine
    dtype: torch.dtype
    footprint: Footprint
    savings: Savings
    packed: bool
    compile: bool
    capture: bool
    token_budget: int
    parallel_episodes: int
    cache_tokens: int  # what the sampler's cache may hold, over all rows
    peak: float  # estimated bytes, without the KV cache
    disk_bytes: float  # for the last checkpoint, the best, and the one being written
    in_shards: bool  # or else a checkpoint is one file
    keeps_sampler: bool  # through updates, with its cache and its captured steps
    sampling_cuts: int = 0  # how often sampling's batches and passes have been halved

    def shrink_passes(self) -> bool:
        """Halve the passes of training, unless they are as small as can be."""
        self.token_budget, self.keeps_sampler = max(1, self.token_budget // 2), False
        return _announced(
            self.token_budget >= FEWEST_TOKENS, f"passes of {self.token_budget} tokens"
        )

    def shrink_sampling(self) -> bool:
        self.sampling_cuts += 1
        rows = self.parallel_episodes >> self.sampling_cuts
        return _announced(
            rows > 0 or self.sampling_budget >= FEWEST_TOKENS,
            f"up to {max(1, rows)} episodes side by side",
        )

    def side_by_side(self, prompt_tokens: int) -> int:
        """The most episodes to play at once, if the prompts of each can add up to so many tokens.

        On a CPU, further rows gain nothing once their cache is larger than the weights.
        """
        if self.machine.device.type != "cpu":
            return self.parallel_episodes
        worthwhile = max(CPU_CACHE_BYTES, self.footprint.sampling(self.savings))
        rows = int(worthwhile / (prompt_tokens * self.footprint.cache_per_token))
        return max(1, min(rows, self.parallel_episodes))

    @property
    def sampling_budget(self) -> int:
        return max(1, self.token_budget >> self.sampling_cuts)

    def __str__(self) -> str:
        machine, savings = self.machine, self.savings
        parts = {
            f"{machine.ranks} x {machine.device.type}": True,
            "FSDP": machine.sharded,
            str(self.dtype).removeprefix("torch."): True,
            f"the {'packed' if self.packed else 'general'} path": True,
            "compiled blocks": self.compile,
            "captured decoding": self.capture,
            "8-bit AdamW": savings.optimizer_bits == 8,
            "idle state on the host": savings.offload,
            f"{savings.recompute:.0%} of blocks recomputed": savings.recompute > 0,
            f"about {self.peak / 1e9:.1f} GB for weights and updates": True,
        }
        return ", ".join(text for text, holds in parts.items() if holds)


def _announced(possible: bool, change: str) -> bool:
    if possible:
        log.warning(
            "out of memory; going on with %s, which changes results only by rounding", change
        )
    return possible


def make_plan(
    engine: EngineConfig, backbone: BackboneConfig, size: Size, workload: Workload, machine: Machine
) -> Plan:
    """The plan with the fewest memory savings that fits the machine."""
    on_gpu, dtype = machine.device.type == "cuda", machine.compute_dtype(backbone)
    _refuse_unsupported(engine, machine, workload.packed)
    footprint = Footprint(
        size, backbone, workload, dtype.itemsize, engine.token_budget, machine.ranks
    )
    peaks = {savings: footprint.peak(savings) for savings in _choices(engine, machine)}
    limit = engine.memory_gb * 1e9 if engine.memory_gb else USABLE_SHARE * machine.memory
    savings = next((savings for savings, peak in peaks.items() if peak <= limit), None)
    if savings is None:
        raise _too_large(backbone, engine, machine, min(peaks.values()), limit)
    if on_gpu and (needed := footprint.host(savings)) > (total := available_on_host()):
        raise UserError(
            f"training {backbone.name} this way needs {needed / 1e9:.0f} GB of host memory and "
            f"this machine has {total / 1e9:.0f} GB free; add --config conf/model/qwen_lora.yaml"
        )
    tuned = on_gpu and workload.packed
    capture = tuned if engine.capture is None else engine.capture
    in_shards = machine.sharded or footprint.checkpoint(savings) > LARGEST_FILE
    worth_compiling = tuned and workload.training and not source_of(backbone).from_scratch
    return Plan(
        machine,
        dtype,
        footprint,
        savings,
        packed=workload.packed,
        compile=worth_compiling and _has_toolchain() if engine.compile is None else engine.compile,
        capture=capture,
        token_budget=engine.token_budget,
        parallel_episodes=engine.parallel_episodes,
        cache_tokens=int((limit - footprint.sampling(savings)) / footprint.cache_per_token),
        peak=peaks[savings],
        disk_bytes=footprint.disk(savings, in_shards),
        in_shards=in_shards,
        keeps_sampler=capture
        and footprint.keeping_sampler(savings, engine.parallel_episodes) <= limit,
    )


def _choices(engine: EngineConfig, machine: Machine) -> Iterator[Savings]:
    """Savings in order of preference. 8-bit moments change the updates, so they come last."""
    for bits in _or_else(engine.optimizer_bits, [32] if machine.sharded else [32, 8]):
        on_one_gpu = machine.device.type == "cuda" and not machine.sharded
        may_offload = on_one_gpu and (bits == 8 or engine.optimizer_bits == 32)
        for share in _or_else(engine.recompute, RECOMPUTE_SHARES):
            for offload in _or_else(engine.offload, [False, True] if may_offload else [False]):
                yield Savings(bits, share, offload)


def _or_else[T](setting: T | None, choices: list[T]) -> list[T]:
    return choices if setting is None else [setting]


def _has_toolchain() -> bool:
    """Triton builds its launchers against Python's headers, and Inductor its host code in C++."""
    compilers = os.environ.get("CC", "gcc"), os.environ.get("CXX", "g++")
    headers = Path(sysconfig.get_paths()["include"], "Python.h")
    return all(map(shutil.which, compilers)) and headers.exists()


def _refuse_unsupported(engine: EngineConfig, machine: Machine, packed: bool) -> None:
    if not packed and (engine.path == "packed" or engine.capture):
        name = "capture" if engine.capture else "path"
        raise UserError(f"this model takes the general path; leave model.engine.{name} null")
    if machine.sharded and (engine.optimizer_bits == 8 or engine.offload):
        name = "offload" if engine.offload else "optimizer_bits 8"
        raise UserError(
            f"model.engine.{name} does not work under FSDP, which shards that state instead; "
            "leave it null, or use --trainer.devices 1"
        )
    if engine.capture and machine.device.type != "cuda":
        raise UserError("model.engine.capture needs a CUDA GPU; leave it null")


def _too_large(
    backbone: BackboneConfig, engine: EngineConfig, machine: Machine, needed: float, limit: float
) -> UserError:
    on_gpu = machine.device.type == "cuda"
    room = f"this {'GPU' if on_gpu else 'machine'} has {machine.memory / 1e9:.0f} GB free"
    if engine.memory_gb:
        room = f"model.engine.memory_gb is {limit / 1e9:g}"
    else:
        needed /= USABLE_SHARE
    smaller = "qwen_qlora" if backbone.lora_rank else "qwen_lora"
    advice = f"add --config conf/model/{smaller}.yaml, or use more GPUs"
    if backbone.nf4 or not on_gpu:
        advice = (
            "lower model.engine.token_budget, add --config conf/model/smolvlm.yaml, "
            "or start with conf/quickstart.yaml"
        )
    return UserError(
        f"{backbone.name}, set up this way, needs at least {needed / 1e9:.0f} GB of memory and "
        f"{room}; {advice}"
    )
