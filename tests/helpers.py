import itertools
import json
import socket
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from lightning import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from rwm_lit.config import (
    BackboneConfig,
    EngineConfig,
    EnvConfig,
    SamplingConfig,
    SimulatorConfig,
    WarmStartConfig,
)
from rwm_lit.envs.mix import Mix
from rwm_lit.episode import Reply
from rwm_lit.inference.images import ImageCache
from rwm_lit.models.conventions import Conventions
from rwm_lit.models.plan import Machine
from rwm_lit.rewards.base import apply_rewards
from rwm_lit.rollout.batching import Batcher, Rollout
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.rollout.runner import EpisodeRunner
from rwm_lit.runs import shards
from rwm_lit.setup.prepare import prepare
from rwm_lit.setup.trainer import FitCLI
from rwm_lit.training.module import Agent
from rwm_lit.training.targets import compute_targets

ROOT = Path(__file__).parent.parent
# Smaller still than the smoke preset, for tests that do not need replies to parse.
BRIEF = (
    "--config=conf/smoke.yaml",
    "--warm_start.steps=2",
    "--model.repeat_format=false",
    "--model.sampling.max_reply_tokens=6",
    "--model.sampling.val_max_reply_tokens=6",
    "--data.env.name=frozenlake",
)
SAMPLE_TURNS = 96  # from which `tiny` learns an own environment's colours; those draw slowly
SIMULATED_SMOKE = "--config=conf/smoke.yaml", "--model.repeat_format=false"
WEIGHTS = {
    "full": (),
    "lora": ("--config=conf/model/qwen_lora.yaml",),
    "qlora": ("--config=conf/model/qwen_qlora.yaml",),
}
needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]


def corridor(settings=None, **arguments):
    """The config of the environment in faulty.py."""
    named = (
        {"actions": ["Back", "On"]} if arguments.get("actions", "discrete") == "discrete" else {}
    )
    own = {"instruction": "Walk on.", "max_turns": 3, "success": "reward", "size": 3}
    arguments = {k: str(x) for k, x in arguments.items()}
    return EnvConfig("faulty:Faulty-v0", arguments=arguments, **own | named | (settings or {}))


def options_for(env):
    given = {k: x for k, x in vars(env).items() if x != getattr(EnvConfig, k)}
    return [
        f"--data.env.{k}={x if isinstance(x, str) else json.dumps(x)}" for k, x in given.items()
    ]


def cli(folder, *args):
    return FitCLI(
        ["--config=conf/full.yaml", "--trainer.accelerator=cpu", f"--run_dir={folder}", *args]
    )


def fit(folder, *args, callbacks=()):
    run = cli(folder, *args)
    run.trainer.callbacks[-1:-1] = callbacks
    run.fit()
    return run


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()


def curve(folder, tag):
    return {event.step: event.value for event in events(folder).Scalars(tag)}


def load(path):
    stored = torch.load(path, map_location="cpu", weights_only=True)
    shards.read(stored, Path(path).parent)
    return stored


def assert_same_run(a, b):
    first, second = load(a / "last.ckpt"), load(b / "last.ckpt")
    assert first["iteration"] == second["iteration"]
    assert_close(first["state_dict"], second["state_dict"], atol=0, rtol=0)
    for one, other in zip(first["optimizer_states"], second["optimizer_states"], strict=True):
        assert_close(one["state"], other["state"], atol=0, rtol=0)
    for tag in (
        "loss/policy",
        "reward/total",
        *["loss/value"] * (len(first["optimizer_states"]) - 1),
    ):
        assert curve(a, tag) == curve(b, tag)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def from_the_hub(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"the hub does not give {name}: {error}")
    return name


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def make_agent(
    name="tiny",
    env="frozenlake",
    backbone=None,
    engine=None,
    max_reply_tokens=12,
    simulators=SimulatorConfig(),
    warm_start=False,
    **options,
):
    """An agent with its networks, outside any trainer."""
    torch.manual_seed(0)
    agent = Agent(
        backbone=BackboneConfig(str(name), **{"precision": "fp32", **(backbone or {})}),
        engine=EngineConfig(**(engine or {})),
        sampling=SamplingConfig(max_reply_tokens=max_reply_tokens),
        **{"repeat_format": False, **options},
    )
    mix = Mix(EnvConfig(env) if isinstance(env, str) else env, simulators)
    machine, warm = Machine(torch.device("cpu")), WarmStartConfig(steps=int(warm_start))
    agent.load_networks(prepare(agent, mix.tasks, Conventions(), machine, warm))
    agent.configure_model()
    agent.manual_backward = torch.Tensor.backward
    torch.nn.init.normal_(agent.critic.head.weight)
    return agent


def context_of(agent):
    (context,) = agent.spec.contexts.values()
    return context


def make_runners(agent, seeds):
    return [
        EpisodeRunner(context_of(agent), np.random.default_rng(seed), "train") for seed in seeds
    ]


def roll_out(agent, runners):
    sampling = agent.sampling.temperature, agent.spec.max_reply_tokens
    return ModelPlayer(agent.policy().engine, *sampling).roll_out(runners)


def pay(agent, rollout, *rewards):
    tasks = {name: context.prompts.task for name, context in agent.spec.contexts.items()}
    apply_rewards(rewards, rollout, tasks, agent.policy())


def ragged_rollout(agent, seeds=range(5), most_turns=4):
    """Replies of many lengths, some of them cut, in episodes of one to four turns."""
    for network in agent.actor, agent.reference, agent.networks.sampler():
        network.ban[agent.spec.chat.end_id] = 4.0
    runners = make_runners(agent, seeds)
    for seed, runner in zip(seeds, runners, strict=True):

        def answer(reply, runner=runner, turns=1 + seed % most_turns):
            EpisodeRunner.answer(runner, reply)
            runner.over |= len(runner.episode.turns) == turns

        runner.answer = answer
    return roll_out(agent, runners)


def replies(rollout):
    return [[turn.reply.ids for turn in episode.turns] for episode in rollout.episodes]


def targets_for(agent, rollout):
    estimates = agent.estimate(rollout, Batcher.of(agent.actor, 4096, rollout))
    return compute_targets(rollout, estimates, agent.advantages, agent.spec.contexts)


def gradients(agent, rollout, targets, budget=4096):
    agent.zero_grad()
    batcher = Batcher.of(agent.actor, budget, rollout)
    for loss in agent.actor_loss, agent.critic_loss:
        members = [4, 0, 3, 2]
        agent.accumulate(
            partial(loss, targets), batcher.batches(members), batcher.generated(members)
        )
    return {name: p.grad for name, p in agent.named_parameters() if p.requires_grad}


class Keep(Callback):
    """Keeps each iteration's episodes."""

    def __init__(self):
        self.rollouts = []

    def on_train_batch_end(self, trainer, agent, _, rollout, __):
        self.rollouts.append(rollout.episodes)


def reply(action="Up", belief="goal above left", prediction="goal same left"):
    return (
        f"<think><observation>{belief}</observation><retrospection>none</retrospection>"
        f"<reasoning>why not</reasoning><prediction>{prediction}</prediction></think>"
        f"<answer>{action}</answer>"
    )


def scripted_rollout(agent, *scripts):
    """A rollout from (level, replies) pairs."""
    chat, episodes = agent.spec.chat, []
    for level, texts in scripts:
        runner = EpisodeRunner(context_of(agent), np.random.default_rng(0), "train", level)
        runner.start()
        for text in texts:
            ids = chat.reply(text)
            runner.answer(Reply(ids, [0.0] * len(ids), text))
        episodes.append(runner.episode)
    return Rollout(episodes, ImageCache(agent.actor, 4096))


def stock_model(folder):
    """The same weights in transformers alone, with its own attention, masks and positions."""
    return transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def stock_log_probs(model, agent, episode, temperature):
    """Each generated token's log-probability from one plain forward pass."""
    ids, generated = list(episode.prefix_ids), []
    for turn in episode.turns:
        ids += turn.prompt_ids
        generated += range(len(ids), len(ids) + len(turn.reply.ids))
        ids += turn.reply.ids
    ids, generated = torch.tensor(ids), torch.tensor(generated)
    family, shown = agent.spec.family, [x for t in episode.turns for x in t.observation.images]
    # The processor gives the pixels, and the token types of a placeholder's expansion.
    made = family.processor(
        text=[family.processor.image_token * len(shown) or "none"],
        images=list(map(family.scaled, shown)) or None,
        return_tensors="pt",
        **family.unscaled,
    )
    images = {k: x for k, x in made.items() if k not in ("input_ids", "attention_mask")}
    for name in images.keys() & {"token_type_ids", "mm_token_type_ids"}:
        images[name] = torch.isin(ids, made["input_ids"][made[name] > 0]).long()[None]
    logits = model(input_ids=ids[None], **images, use_cache=False).logits[0, generated - 1]
    logits[:, agent.spec.chat.banned_ids] = -torch.inf
    logits = logits / temperature + agent.actor.ban.clamp(min=0)
    return logits.log_softmax(-1).gather(1, ids[generated, None])[:, 0]


def assert_rewards_vary(run, tasks):
    """In the episodes that a run kept of its training."""
    files = (run.folder / "episodes").glob("*-train.jsonl")
    episodes = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    for task, reward in itertools.product(tasks, ["scr", "judge"]):
        paid = {t["rewards"][reward] for e in episodes if e["task"] == task for t in e["turns"]}
        assert len(paid) > 1, (task, reward)
        assert curve(run.folder, f"reward/{task}/{reward}")
