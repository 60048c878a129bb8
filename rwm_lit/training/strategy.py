"""Lightning's strategies for one device and for several, with the same checkpoints."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.strategies import ModelParallelStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor
from torch.optim import Optimizer

from rwm_lit.errors import UserError
from rwm_lit.models.plan import Machine
from rwm_lit.runs import shards
from rwm_lit.runs.checkpoint import duplicate, read_checkpoint, write_file
from rwm_lit.training.module import Agent
from rwm_lit.training.optimizers import MOMENTS, state_of
from rwm_lit.utils import distributed


class _OwnCheckpoints(Strategy):
    """Atomic checkpoints. The agent restores its optimizers, since their kind may have changed."""

    restore_checkpoint_after_setup = True
    lightning_restore_optimizer = False
    _reference: tuple[Path, shards.Part] | None = None  # it never changes, so a folder has it once

    def lightning_module_state_dict(self) -> dict[str, Any]:
        weights: dict[str, Any] = self._agent.state_dict(keep_vars=self._agent.spec.plan.in_shards)
        return weights

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        return state_of(optimizer)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        """`storage_options` may be a second path, for the best policy so far.

        That is written first: after a crash between the two, this iteration is run again.
        """
        path, best = Path(filepath), storage_options
        if not self._agent.spec.plan.in_shards:
            write_file(checkpoint, best or path)
            if best:
                duplicate(best, path)
        else:
            if self.is_global_zero and path.parent.exists():
                shards.remove_unused(path.parent)  # a crash may have left some
            kept = self._reference and self._reference[0] == path.parent.resolve()
            index = shards.write(
                checkpoint,
                path.parent,
                {"reference": self._reference[1]} if kept and self._reference else {},
            )
            self._note_reference(index, path)
            if self.is_global_zero:
                if best:
                    write_file(shards.only_policy(index), best)
                write_file(index, path)
        if self.is_global_zero:
            shards.remove_unused(path.parent)

    def load_checkpoint(self, checkpoint_path: Any, weights_only: Any = None) -> dict[str, Any]:
        """From shards, each rank reads only its own part, and weights go straight to the model."""
        path, agent = Path(checkpoint_path), self._agent
        stored, savings = read_checkpoint(path), agent.spec.plan.savings
        weights = agent.places_for(stored["state_dict"])
        as_stored = savings.optimizer_bits == 32 and not savings.offload
        trained = {
            f"moments-{i}": x.param_groups[0]["params"] for i, x in enumerate(self.optimizers)
        }

        def target(slot: shards.Slot, stand_in: Tensor) -> Tensor | None:
            # Moments that will be narrowed or parked may not fit the device as they are stored.
            if slot.name in MOMENTS.values() and as_stored:
                place = torch.empty_like(trained[slot.part][int(slot.key.partition(".")[0])])
            elif (place := weights.get(slot.key)) is None:
                return None
            return place if (place.shape, place.dtype) == (stand_in.shape, stand_in.dtype) else None

        shards.read(
            stored,
            path.parent,
            [*trained, "reference", "actor", *["critic"] * bool(agent.critic)],
            target,
        )
        self._note_reference(stored, path)
        return stored

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        self._agent.load_state_dict(checkpoint["state_dict"])

    def teardown(self) -> None:
        """Lightning's would copy all weights and moments to the host, which may not hold them."""

    @property
    def _agent(self) -> Agent:
        return cast(Agent, self.lightning_module)

    def _note_reference(self, index: Mapping[str, Any], path: Path) -> None:
        if part := index.get(shards.FOLDER, {}).get("reference"):
            self._reference = path.parent.resolve(), part


class OneDevice(_OwnCheckpoints, SingleDeviceStrategy):
    pass


class Sharded(_OwnCheckpoints, ModelParallelStrategy):
    """FSDP2."""

    def __init__(self, ranks: int, timeout: timedelta) -> None:
        # The default mesh would not average gradients within a node.
        super().__init__(ranks, tensor_parallel_size=1, timeout=timeout)

    def setup_environment(self) -> None:
        super().setup_environment()
        distributed.open_side_channel(self._timeout)

    def teardown(self) -> None:
        assert self.cluster_environment
        self.cluster_environment.teardown()


def hardware_options(options: Mapping[str, Any], small_model: bool) -> dict[str, Any]:
    """The Trainer's accelerator, devices and nodes, from what the user asked for."""
    chosen = {name: options[name] for name in ("accelerator", "devices", "num_nodes")}
    if chosen["accelerator"] == "auto" and not torch.cuda.is_available():
        chosen["accelerator"] = "cpu"  # and not Apple's MPS, which lacks the sampler's float64
    if chosen["devices"] == "auto" and small_model:
        chosen["devices"] = 1
    return chosen


def find_machine(options: Mapping[str, Any], small_model: bool) -> Machine:
    if options["strategy"] not in ("auto", "fsdp"):
        raise UserError("trainer.strategy must be auto or fsdp; several devices always use FSDP")
    found = make_trainer(hardware_options(options, small_model) | {"logger": False})
    device, ranks = found.strategy.root_device, found.num_devices * found.num_nodes
    if device.type not in ("cpu", "cuda"):
        raise UserError(f"trainer.accelerator is {device.type}; use cpu or cuda")
    return Machine(device, ranks, found.num_devices, ranks > 1 or options["strategy"] == "fsdp")


def strategy_for(machine: Machine, timeout: float) -> Strategy:
    if machine.sharded:
        return Sharded(machine.ranks, timedelta(seconds=timeout))
    return OneDevice(machine.device)


def make_trainer(options: Mapping[str, Any]) -> Trainer:
    try:
        return Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"trainer: {error}") from error
