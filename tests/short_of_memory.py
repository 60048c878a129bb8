"""A callback that makes one phase of a run run out of memory, once, on the last rank."""

import traceback

import torch
from lightning import Callback

from rwm_lit.utils import distributed

# A function that is on the stack in each phase.
PHASES = {
    "warm_start": "_reply_step",
    "validation": "validation_episodes",
    "vision": "encode",
    "prefill": "extend",
    "decode": "_step",
    "scr": "_score",
    "lookahead": "imagine",
    "actor": "actor_loss",
    "critic": "critic_loss",
}


class ShortOfMemory(Callback):
    def __init__(self, phases: list[str]):
        self.left = dict.fromkeys(phases, 3)  # it strikes in the middle of the work

    def setup(self, trainer, agent, stage):
        if distributed.rank() == distributed.world_size() - 1:
            self.hook = torch.nn.modules.module.register_module_forward_hook(self.strike)
            self.agent = agent

    def strike(self, module, inputs, output):
        if not type(module).__name__.endswith("MLP") or not self.left:
            return
        stack = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
        owners = {"reference": self.agent.reference, "values": self.agent.critic}
        for phase in self.left:
            if phase == "backward" and "actor_loss" in stack:
                output.register_hook(lambda _: self.count("backward"))
            elif phase in owners:
                if "per_token" in stack and module in set(owners[phase].modules()):
                    self.count(phase)
            elif PHASES.get(phase) in stack:
                self.count(phase)

    def count(self, phase):
        self.left[phase] -= 1
        if self.left[phase] == 0:
            raise torch.OutOfMemoryError("CUDA out of memory")

    def teardown(self, trainer, agent, stage):
        if hasattr(self, "hook"):
            self.hook.remove()
            assert all(count <= 0 for count in self.left.values()), self.left
