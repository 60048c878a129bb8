"""Builds a `PolicySpec`. Everything that can fail before the weights load fails here."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from rwm_lit.config import RewardConfig, WarmStartConfig
from rwm_lit.envs.mix import Mix
from rwm_lit.envs.task import Task
from rwm_lit.episode import Action, Frame
from rwm_lit.models.chat import Chat
from rwm_lit.models.conventions import Conventions
from rwm_lit.models.family import Family
from rwm_lit.models.memory import Workload
from rwm_lit.models.plan import Machine, Plan, make_plan
from rwm_lit.models.size import PAPER_MODEL, PAPER_SIZE, size_of
from rwm_lit.models.sources import source_of
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.policy import PolicySpec
from rwm_lit.rollout.runner import TaskContext, TextRunner
from rwm_lit.trace.formats import FORMATS, Format
from rwm_lit.trace.prompts import Prompts, read_templates, without_examples
from rwm_lit.training.module import Agent


def prompts_for(agent: Agent, task: Task, conventions: Conventions, warm_start: bool) -> Prompts:
    templates = conventions.prompts or read_templates()
    if warm_start and not conventions.prompts:
        templates = without_examples(templates)
    return Prompts(task, agent.form, agent.repeat_format, agent.window, templates)


def prepare(
    agent: Agent,
    mix: Mix,
    conventions: Conventions,
    machine: Machine,
    warm_start: WarmStartConfig = WarmStartConfig(),
    training: bool = True,
) -> PolicySpec:
    backbone, source = agent.backbone, source_of(agent.backbone)
    if backbone.name == PAPER_MODEL:
        least = Workload.least(training, agent.advantages.uses_critic)
        make_plan(agent.engine, backbone, PAPER_SIZE, least, machine)
    forms = FORMATS.values() if warm_start.shared else [agent.form]
    fitting = source.from_scratch and not conventions.processor_state
    samples = {
        prompts: draw_samples(prompts, forms, task.sample_turns * fitting // task.max_turns or 1)
        for task in mix.tasks.values()
        for prompts in [prompts_for(agent, task, conventions, warm_start.steps > 0)]
    }
    texts = [text for sample in samples.values() for text in sample.texts]
    frames = [frame for sample in samples.values() for frame in sample.frames]
    conventions = replace(conventions, prompts=next(iter(samples)).templates)
    family, conventions = source.open(mix, conventions, texts, frames)
    chat, contexts = Chat(family), {}
    for prompts, sample in samples.items():
        chat.verify(prompts.system, prompts.turn(0, sample.briefing), sample.texts[-1])
        contexts[prompts.task.name] = TaskContext(prompts, chat, agent.rewards, sample.briefing)
    family.verify_pixels(frames[0])
    limit = agent.sampling.max_reply_tokens or max(task.reply_tokens for task in mix.tasks.values())
    plan = plan_for(
        agent, family, contexts.values(), limit, machine, warm_start.steps > 0, training
    )
    return PolicySpec(conventions, family, chat, contexts, plan, limit)


def plan_for(
    agent: Agent,
    family: Family,
    contexts: Collection[TaskContext],
    limit: int,
    machine: Machine,
    warm_start: bool = False,
    training: bool = True,
) -> Plan:
    limits = limit, max(limit, agent.sampling.val_max_reply_tokens)
    trained, sampled = (max(context.longest_sequence(n) for context in contexts) for n in limits)
    prompt, critic = min(c.turn_prompt_length for c in contexts), agent.advantages.uses_critic
    workload = Workload(
        trained, sampled, prompt, family.image_side**2, warm_start, training, critic
    )
    return make_plan(agent.engine, agent.backbone, size_of(family), workload, machine)


class Samples(NamedTuple):
    texts: list[str]  # the last is a reply
    frames: list[Frame]
    briefing: str  # the longest


def draw_samples(prompts: Prompts, forms: Iterable[Format], episodes: int) -> Samples:
    """The prompts in each format, and true replies and frames from some random play."""
    task, rng = prompts.task, np.random.default_rng(0)
    runners = [TextRunner(prompts, RewardConfig(), rng, "train", seed=i) for i in range(episodes)]
    played = play(runners, ScriptedPlayer("random", rng))
    each, starts = (
        [replace(prompts, form=f) for f in forms],
        [e.turns[0].observation for e in played],
    )
    texts = [prompts.scorer_system(), prompts.scorer("", ""), prompts.scorer("", "", "generated")]
    texts += [*(p.system for p in each), *task.phrases(), *(start.briefing for start in starts)]
    texts += [p.turn(index) for p in each for index in range(task.max_turns)]
    for episode in played:
        last = None
        for turn in episode.turns:
            action = cast(Action, turn.trace.action)
            texts += [p.true_reply(turn.before, action, turn.after, last) for p in each]
            last = action
    return Samples(texts, [s.image for s in starts], max((s.briefing for s in starts), key=len))
