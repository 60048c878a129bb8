"""What an iteration does at the 3B size on one 80 GB card, counted without a GPU.

    python benchmarks/counts.py [--weights lora] [--workload full-yaml] [options for fit]

The real loop runs a model of one small block, on the GPU's code path, for two iterations. The
second one's passes, tokens and calls are counted, and scaled to the 3B model and its memory plan.
"""

import argparse
import json
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from iteration import PRESETS, prepare, quiet
from lightning import Callback
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from workload import WORKLOADS, model_folder

from rwm_lit.inference import session
from rwm_lit.inference.cache import Appending
from rwm_lit.models.networks import Actor, Backbone
from rwm_lit.models.plan import Machine, make_plan
from rwm_lit.models.size import PAPER_SIZE as SIZE
from rwm_lit.utils.timing import Timer

WAITS = {"item", "tolist", "cpu", "nonzero", "__bool__", "__int__", "__float__"}
counts, phases = defaultdict(Counter), ["other"]


def count(**amounts: float) -> None:
    counts[phases[-1]].update(amounts)


class Card(Machine):
    memory = 84.5e9  # what an idle H100 has free

    def compute_dtype(self, backbone):
        return torch.bfloat16


class Waits(TorchFunctionMode):
    """Calls that make the host wait if their tensor is on the device, so this is an upper bound."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        count(host_waits=getattr(function, "__name__", "") in WAITS)
        return function(*args, **(kwargs or {}))


class Kernels(TorchDispatchMode):
    launched = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.launched += not op.is_view
        return op(*args, **(kwargs or {}))


class Captured:
    new = True

    def __call__(self, function, *inputs):
        count(captures=self.new, replays=1)
        self.new = False
        return function(*inputs)


class Second(Callback):
    def on_train_epoch_start(self, trainer, agent) -> None:
        counts.clear()


def watch(plan, trained: bool) -> None:
    """Count the arithmetic of each call as the 3B model would do it."""
    again, kernels = plan.savings.recompute, {}
    hidden, encode, logits, timed = Backbone.hidden, Backbone.encode, Actor.logits, Timer.__call__

    def passes(trained: bool, recomputed: float) -> float:
        return 1 + torch.is_grad_enabled() * (1 + trained + recomputed)

    def text(network, tokens, features=None):
        size, layout = len(tokens.ids), tokens.layout
        if isinstance(layout, Appending):
            keys = layout.mask.shape[-1]
            cached = len(layout.mask) * keys * SIZE.cached_numbers
        else:
            keys, cached = layout._prefix + layout._rows.longest / 2, 0
        attention = 4 * SIZE.text.width * SIZE.text.blocks * keys * passes(True, again)
        count(
            passes=1,
            tokens=size,
            tflop=size * (2 * SIZE.projections * passes(trained, again) + attention) / 1e12,
        )
        if isinstance(layout, Appending) and layout.segments is None:
            count(decoding_reads_gb=2 * (SIZE.text.parameters + cached) / 1e9)
            return hidden(network, tokens, features)
        if features is not None and not features.requires_grad:
            count(host_gb=len(features) * 2 * SIZE.text.width / 1e9)
        if not kernels:
            with Kernels() as mode:
                hidden(network, tokens, features)
            kernels["pass"] = mode.launched * SIZE.text.blocks
        count(uncompiled_kernels=round(kernels["pass"] * passes(True, again)))
        return hidden(network, tokens, features)

    def vision(network, frames):
        patches = frames[..., 0].numel() / 14**2
        count(tflop=2 * SIZE.vision.parameters * patches * passes(True, again) / 1e12)
        kept = (phases[-1] == "vision") * patches / SIZE.patches_per_token * 2 * SIZE.text.width
        count(host_gb=(frames.numel() + kept) / 1e9)
        return encode(network, frames)

    def head(actor, states):
        count(tflop=2 * len(states) * SIZE.vocabulary * SIZE.text.width * passes(trained, 1) / 1e12)
        return logits(actor, states)

    @contextmanager
    def phase(timer, name):
        phases.append(name)
        with timed(timer, name):
            yield
        phases.pop()

    Backbone.hidden, Backbone.encode, Actor.logits, Timer.__call__ = text, vision, head, phase
    session.Captured = Captured


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--weights", choices=PRESETS, default="full")
    parser.add_argument("--workload", choices=WORKLOADS, default="standard")
    args, options = parser.parse_known_args()
    quiet()
    with model_folder("one-block", "cpu") as folder:
        options = ["--trainer.max_epochs=2", *options]
        run = prepare(folder, "3b", "cpu", args.weights, WORKLOADS[args.workload], options)
        agent, own = run.model, run.spec.plan
        # This host stands in for the card's, so the check of its memory is left out.
        card = partial(make_plan, agent.engine, agent.backbone, SIZE, own.footprint.workload)
        with patch("rwm_lit.models.plan.available_on_host", lambda: float("inf")):
            plan = card(Card(torch.device("cuda")))
        own.capture, own.keeps_sampler, own.token_budget = (
            True,
            plan.keeps_sampler,
            plan.token_budget,
        )
        watch(plan, trained=not agent.backbone.lora_rank)
        run.trainer.callbacks.append(Second())
        with Waits():
            run.fit()
    counts["other"]["host_gb"] += (
        2 * plan.savings.offload * plan.footprint.idle_state(plan.savings) / 1e9
    )
    print(plan)
    for name, found in {**counts, "all": sum(counts.values(), Counter())}.items():
        print(name, json.dumps({k: round(x, 1) for k, x in sorted(found.items()) if x}))


if __name__ == "__main__":
    main()
