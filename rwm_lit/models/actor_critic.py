"""A run's networks: how they share weights, and where those weights live."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from rwm_lit.config import BackboneConfig
from rwm_lit.errors import UserError
from rwm_lit.models.blocks import compile_blocks, recompute_blocks, shard, unsharded
from rwm_lit.models.family import Family
from rwm_lit.models.networks import Actor, Backbone, Critic
from rwm_lit.models.nf4 import quantize
from rwm_lit.models.plan import Plan
from rwm_lit.models.sources import source_of


class ActorCritic:
    """Actor, critic, reference, and the actor's copy for sampling.

    They share every weight that PPO does not train. Until `place`, they share the memory of the
    others too, so the host holds one model and not four.
    """

    def __init__(
        self,
        backbone: BackboneConfig,
        family: Family,
        plan: Plan,
        banned: list[int],
        value_scale: float | None,
    ) -> None:
        """Without a `value_scale` there is no critic."""
        self._plan, self._nf4, self._device = plan, backbone.nf4, plan.machine.device
        self._frozen_dtype = _frozen_dtype(backbone, plan)
        model = source_of(backbone).load(family)
        self.reference_is_base = not source_of(backbone).from_scratch  # then it is never stored
        self.actor = Actor(model, family, plan.dtype, banned)
        self.critic = Critic(_twin(model), family, plan.dtype, value_scale) if value_scale else None
        self.reference = Actor(_twin(model).requires_grad_(False), family, plan.dtype, banned)
        self._sampler, self._sampler_is_fresh = self.actor, False
        if plan.machine.sharded or plan.dtype != torch.float32:
            self._sampler = Actor(_twin(model), family, plan.dtype, banned)
        if plan.compile:
            for network in self._networks():
                compile_blocks(network)
        for network in filter(None, [self.actor, self.critic]):
            recompute_blocks(network, plan.savings.recompute)

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Give the actor another run's weights. Call this before it is placed."""
        self.reference_is_base = False
        own = dict(self.actor.named_parameters(remove_duplicate=False))
        for name, weight in weights.items():
            if name not in own or own[name].shape != weight.shape:
                raise UserError(f"the weights in init_from do not fit this model at {name}")
            own[name].data = weight.clone()

    def place_actor(self) -> None:
        """Move the unsharded actor to the device, for the warm start."""
        self.reference_is_base = False
        for weight in self.actor.parameters():
            dtype = torch.float32 if weight.requires_grad else self._frozen_dtype
            # Not `Module.to(dtype)`, which would blur the rotary buffers.
            weight.data = weight.data.to(self._device, dtype)
        self.actor.to(self._device)

    def place(self, mesh: DeviceMesh | None) -> None:
        """Copy the actor's weights to the others, move all to the device, and shard them."""
        for weight in self.shared_weights():
            weight.data = weight.data.to(dtype=self._frozen_dtype)
        if self._nf4:
            quantize(self._networks(), self._device)
        self._free_sampler()
        self._sampler.to(self._device)
        sources, shared = dict(self.actor.named_parameters()), self.shared_weights()
        for network in filter(None, [self.reference, self.critic, self.actor]):
            for name, weight in network.named_parameters():
                if weight not in shared:
                    dtype = torch.float32 if weight.requires_grad else self._frozen_dtype
                    weight.data = sources.get(name, weight).data.to(self._device, dtype, copy=True)
            network.to(self._device)
            if mesh:
                shard(network, mesh, shared)

    def shared_weights(self) -> set[nn.Parameter]:
        return {weight for weight in self.actor.parameters() if not weight.requires_grad}

    def sampler(self) -> Actor:
        """An unsharded copy of the actor in the compute dtype. Every rank must call this."""
        if not self._sampler_is_fresh:
            sources = dict(self.actor.named_parameters())
            for name, weight in self._samplers_own():
                fresh = unsharded(sources[name].detach().to(self._plan.dtype))
                weight.data = weight.data.copy_(fresh) if weight.numel() else fresh
            self._sampler_is_fresh = True
        return self._sampler

    def release_sampler(self) -> None:
        """An update makes the sampler's weights stale, and may need their memory."""
        self._sampler_is_fresh = False
        if not self._plan.keeps_sampler:
            self._free_sampler()

    def _free_sampler(self) -> None:
        self._sampler.workspace = None
        for _, weight in self._samplers_own():
            weight.data = torch.empty(0, dtype=self._plan.dtype, device=self._device)
        self._sampler_is_fresh = False

    def _samplers_own(self) -> Iterator[tuple[str, nn.Parameter]]:
        if self._sampler is not self.actor:
            yield from ((k, w) for k, w in self._sampler.named_parameters() if w.requires_grad)

    def _networks(self) -> list[Backbone]:
        networks = self.actor, self.critic, self.reference, self._sampler
        return list(dict.fromkeys(filter(None, networks)))


def load_actor(
    backbone: BackboneConfig,
    family: Family,
    plan: Plan,
    banned: list[int],
    weights: Mapping[str, Tensor],
) -> Actor:
    """An actor that only samples, with a checkpoint's weights over the pretrained ones."""
    actor = Actor(source_of(backbone).load(family), family, plan.dtype, banned)
    for weight in actor.parameters():
        dtype = plan.dtype if weight.requires_grad else _frozen_dtype(backbone, plan)
        weight.data = weight.data.to(dtype)
    if backbone.nf4:
        quantize([actor], plan.machine.device)
    if unknown := actor.load_state_dict(weights, strict=False).unexpected_keys:
        raise UserError(f"the checkpoint does not fit this model at {unknown[0]}")
    if plan.compile:
        compile_blocks(actor)
    return actor.requires_grad_(False).to(plan.machine.device)


def _frozen_dtype(backbone: BackboneConfig, plan: Plan) -> torch.dtype:
    return torch.float32 if source_of(backbone).from_scratch else plan.dtype


def _twin(model: Any) -> Any:
    """A copy with the same frozen weights, and its own trainable ones in the same memory."""
    weights = {id(p): nn.Parameter(p.data) if p.requires_grad else p for p in model.parameters()}
    return copy.deepcopy(model, weights)
