"""Does the tuned path give what the plain one gives?

    python benchmarks/agreement.py                          # one GPU, the 3B size
    python benchmarks/agreement.py --size toy --device cpu

The tuned path (compiled, captured, half recomputed) samples four episodes. Both paths then score
them and take gradients. Plain bf16 against plain fp32 shows how large rounding is, and the command
fails if the tuned path is more than three times as far from fp32.
"""

import argparse
import json

import stock_step
import torch
from iteration import PRESETS, prepare, quiet
from torch import Tensor
from workload import Workload, model_folder

from rwm_lit.rollout.batching import Batcher, Rollout
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.training.module import Agent
from rwm_lit.training.targets import per_token, sampled_log_probs

EPISODES, TOLERANCE = 4, 3
PLAIN = ["--model.engine.compile=false", "--model.engine.capture=false"]
PATHS = {
    "tuned": ["--model.engine.compile=true", "--model.engine.recompute=0.5"],
    "plain": [*PLAIN, "--model.engine.recompute=1"],
    "fp32": [*PLAIN, "--model.engine.recompute=1", "--model.backbone.precision=fp32"],
}


def results(agent: Agent, rollout: Rollout) -> dict[str, Tensor]:
    agent.networks.release_sampler()
    batcher, temperature = Batcher.of(agent.actor, 4096, rollout), agent.sampling.temperature
    found = {
        "log_probs": per_token(lambda batch: agent.actor(batch, temperature)[0], batcher).cpu(),
        "values": per_token(agent.critic, batcher).cpu(),
    }
    for name, network in ("actor", agent.actor), ("critic", agent.critic):
        for batch in batcher.batches():
            output = network(batch, temperature)[0] if name == "actor" else network(batch)
            output.sum().backward()
        # Every 101st number of each gradient keeps three models' worth small enough to compare.
        gradients = [w.grad.flatten()[::101].cpu() for w in network.parameters() if w.requires_grad]
        found[f"{name}_gradient"] = torch.cat(gradients)
        network.zero_grad()
    return found


def measure(size: str, device: str, weights: str) -> dict[str, dict[str, float]]:
    """Each quantity's distance from fp32, relative to its spread."""
    found, rollout = {}, None
    with model_folder(size, device) as folder:
        for path, options in PATHS.items():
            options = [*options, "--model.engine.memory_gb=1000"]  # no optimizer is built
            run = prepare(folder, size, device, weights, Workload(EPISODES), options)
            agent = run.model
            agent.load_networks(run.spec)
            agent.configure_model()
            head = agent.critic.head.weight
            head.data.copy_(torch.linspace(-1, 1, head.numel()))  # it starts at zero
            if rollout is None:
                runners = [run.datamodule.runner(agent.policy(), i) for i in range(EPISODES)]
                rollout = ModelPlayer(
                    agent.policy().engine, agent.sampling.temperature, run.spec.max_reply_tokens
                ).roll_out(runners)
            found[path] = results(agent, rollout)
            for weight in agent.parameters():  # compiled code may keep the networks alive
                weight.data = weight.new_empty(0)
    exact = found.pop("fp32")
    found["tuned"]["sampled_log_probs"] = sampled_log_probs(rollout)
    for reference in exact, found["plain"]:
        reference["sampled_log_probs"] = reference["log_probs"]
    return {
        name: {
            path: round(float((found[path][name] - x).norm() / (x - x.mean()).norm()), 5)
            for path in found
        }
        for name, x in exact.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--size", choices=stock_step.SIZES, default="3b")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--weights", choices=PRESETS, default="full")
    args = parser.parse_args()
    quiet()
    distances = measure(args.size, args.device, args.weights)
    print(json.dumps(distances))
    if far := [k for k, d in distances.items() if not d["tuned"] <= TOLERANCE * d["plain"]]:
        raise SystemExit(f"the tuned path is beyond rounding in {', '.join(far)}")


if __name__ == "__main__":
    main()
