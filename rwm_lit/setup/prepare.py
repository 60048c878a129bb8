"""Builds a `PolicySpec`. Everything that can fail before the weights load fails here."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from rwm_lit.config import RewardConfig, WarmStartConfig
from rwm_lit.envs.offline import OfflineTask
from rwm_lit.envs.task import Task
from rwm_lit.episode import Observation, Picture, turns_of
from rwm_lit.models.chat import Chat
from rwm_lit.models.conventions import Conventions
from rwm_lit.models.family import Family
from rwm_lit.models.memory import Workload
from rwm_lit.models.plan import Machine, Plan, make_plan
from rwm_lit.models.size import PAPER_MODEL, PAPER_SIZE, size_of
from rwm_lit.models.sources import source_of
from rwm_lit.models.tiny import Samples
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.policy import PolicySpec
from rwm_lit.rollout.runner import TaskContext, TextRunner
from rwm_lit.trace.formats import Format, all_formats
from rwm_lit.trace.prompts import (
    Prompts,
    Templates,
    own_templates,
    read_templates,
    without_examples,
)
from rwm_lit.training.module import Agent

MAX_WORDS = 2048  # of an environment's text, that get a token of their own in `tiny`


def templates_for(agent: Agent, conventions: Conventions, warm_start: bool) -> Templates:
    if conventions.prompts:
        return conventions.prompts
    templates = (
        own_templates(Path(agent.prompts).expanduser()) if agent.prompts else read_templates()
    )
    return without_examples(templates) if warm_start else templates


def prepare(
    agent: Agent,
    tasks: Mapping[str, Task],
    conventions: Conventions,
    machine: Machine,
    warm_start: WarmStartConfig = WarmStartConfig(),
    training: bool = True,
) -> PolicySpec:
    backbone, source, warm = agent.backbone, source_of(agent.backbone), warm_start.steps > 0
    if backbone.name == PAPER_MODEL:
        least = Workload.least(training, agent.advantages.uses_critic)
        make_plan(agent.engine, backbone, PAPER_SIZE, least, machine)
    templates, forms = templates_for(agent, conventions, warm), all_formats(agent.form)
    fitting = source.from_scratch and not conventions.processor_state
    drawn = {
        prompts: draw_samples(prompts, forms if warm_start.shared else [agent.form], fitting)
        for task in tasks.values()
        for prompts in [Prompts(task, agent.form, agent.repeat_format, agent.window, templates)]
    }
    samples = Samples(
        *(list(chain(*parts)) for parts in zip(*(x for x, _ in drawn.values()), strict=True))
    )
    cards = {name: task.card() for name, task in tasks.items()}
    conventions = replace(conventions, prompts=templates, tasks=cards)
    family, conventions = source.open(
        max(task.cells for task in tasks.values()), conventions, samples
    )
    family.legacy = conventions.legacy
    family.packed &= agent.engine.path != "general"
    with source.refusing():
        chat, contexts = Chat(family), {}
        for prompts, (own, largest) in drawn.items():
            turn = prompts.turn(0, largest.briefing)
            chat.verify(prompts.system, turn, own.texts[-1], largest.images)
            contexts[prompts.task.name] = TaskContext(prompts, chat, agent.rewards, largest)
            for picture in largest.images:
                family.verify_pixels(picture)
    limit = agent.sampling.max_reply_tokens or max(task.reply_tokens for task in tasks.values())
    if training:  # validation's longer replies are checked as they come
        family.check_length(max(context.longest_sequence(limit) for context in contexts.values()))
    plan = plan_for(agent, family, contexts.values(), limit, machine, warm, training)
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
    image = max(sum(family.tokens(family.size(x)) for x in c.largest.images) for c in contexts)
    workload = Workload(
        trained, sampled, prompt, image, warm_start, training, critic, family.packed
    )
    return make_plan(agent.engine, agent.backbone, size_of(family), workload, machine)


def draw_samples(
    prompts: Prompts, forms: Iterable[Format], many: bool
) -> tuple[Samples, Observation]:
    """The prompts, and replies and frames from random play. Also about the largest observation."""
    task, rng, each = (
        prompts.task,
        np.random.default_rng(0),
        [replace(prompts, form=f) for f in forms],
    )
    texts = [prompts.scorer_system(), prompts.scorer("", ""), prompts.scorer("", "", "generated")]
    texts += [*(p.system for p in each), *task.phrases()]
    texts += [p.turn(index) for p in each for index in range(task.max_turns)]
    if isinstance(task, OfflineTask):
        reply = prompts.form.render(dict.fromkeys(prompts.form.fields, "text"))
        return Samples([reply], [], [], []), Observation(
            (Picture(np.zeros((8, 8, 3), np.uint8)),), ""
        )
    seeds = range(task.sample_turns * many // task.max_turns or 1)
    streams = [np.random.default_rng(seed) if task.parallel_samples else rng for seed in seeds]
    runners = [TextRunner(prompts, RewardConfig(), streams[i], "train", seed=i) for i in seeds]
    played = play(runners, ScriptedPlayer("random", None if task.parallel_samples else rng))
    starts = [episode.turns[0].observation for episode in played]
    seen = [turn.observation for turn in turns_of(played)] if task.unseen_text else starts
    texts += [observation.briefing for observation in seen]
    for episode in played:
        last = None
        for turn in episode.turns:
            if (action := turn.trace.action) is not None:
                texts += [p.true_reply(turn.before, action, turn.after, last) for p in each]
            last = action
    read = Counter(word for x in seen for word in re.findall(r"[A-Za-z]+", x.briefing))
    words = ["none", *dict(read.most_common(MAX_WORDS))] if task.unseen_text else []
    frames = [picture.frame for start in starts for picture in start.images]
    images = max((x.images for x in seen), key=len)
    if task.cell_pixels:  # frames differ by level
        side = task.cells * task.cell_pixels
        images = (Picture(np.zeros((side, side, 3), np.uint8), task.cell_pixels),)
    largest = Observation(images, "", max((x.briefing for x in seen), key=len))
    return Samples(texts, frames, list(task.actions.moves), words), largest
