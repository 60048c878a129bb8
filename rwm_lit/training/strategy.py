"""Lightning's strategies for one device and for several, writing the same checkpoint file."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.strategies import ModelParallelStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from rwm_lit.errors import UserError
from rwm_lit.models.blocks import unsharded
from rwm_lit.models.plan import Machine
from rwm_lit.runs.checkpoint import AtomicCheckpointIO
from rwm_lit.training.optimizers import state_of


class _AgentRestores:
    """The agent restores its optimizers itself, since their kind may have changed."""

    restore_checkpoint_after_setup = True
    lightning_restore_optimizer = False


class OneDevice(_AgentRestores, SingleDeviceStrategy):
    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        return state_of(optimizer)

    def teardown(self) -> None:
        """Lightning's would copy all weights and moments to the host, which may not hold them."""


class Sharded(_AgentRestores, ModelParallelStrategy):
    """FSDP2. The first rank gathers each checkpoint, and every rank reads its own part of it."""

    def __init__(self, ranks: int) -> None:
        # The default mesh would not average gradients within a node.
        super().__init__(ranks, tensor_parallel_size=1, save_distributed_checkpoint=False)

    def lightning_module_state_dict(self) -> Any:
        return self._gathered(Strategy.lightning_module_state_dict(self))

    def optimizer_state(self, optimizer: Optimizer) -> Any:
        return self._gathered(state_of(optimizer))

    load_checkpoint = Strategy.load_checkpoint
    load_model_state_dict = Strategy.load_model_state_dict

    def _gathered(self, state: dict[str, Any]) -> Any:
        def to_first_rank(tensor: Tensor) -> Tensor | None:
            tensor = unsharded(tensor)
            return tensor.cpu() if self.is_global_zero else None

        return tree_map_only(Tensor, to_first_rank, state)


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


def strategy_for(machine: Machine) -> Strategy:
    strategy = Sharded(machine.ranks) if machine.sharded else OneDevice(machine.device)
    strategy.checkpoint_io = AtomicCheckpointIO()
    return strategy


def make_trainer(options: Mapping[str, Any]) -> Trainer:
    try:
        return Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"trainer: {error}") from error
