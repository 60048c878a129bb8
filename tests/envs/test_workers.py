"""Workers that die or hang. The simulator is a toy, so none of this needs the extras."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from helpers import ROOT, make_agent, make_runners, replies, roll_out

from rwm_lit.config import EnvConfig, RewardConfig, SimulatorConfig
from rwm_lit.envs import mix
from rwm_lit.envs.grid import frozenlake
from rwm_lit.envs.workers import Workers
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.metrics.episodes import episode_metrics
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts
from tests.toy_simulator import Toy


@pytest.fixture(autouse=True)
def importable_toy(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setitem(mix.SIMULATED, "rooms", Toy)


def solved(levels, deadline=30):
    task = Toy(EnvConfig("rooms"), Workers(SimulatorConfig(workers=2, deadline=deadline)))
    prompts, rng = Prompts(task, FORMATS["answer"], False), np.random.default_rng(0)
    runners = [TextRunner(prompts, RewardConfig(), rng, "val", level) for level in levels]
    play(runners, ScriptedPlayer("solver"))
    return [runner.episode for runner in runners], task


@pytest.mark.parametrize("fault", ["hang", "raise", "exit"])
def test_a_lost_episode_is_played_again_and_counted_apart(tmp_path, fault):
    episodes, task = solved([f"{fault} {tmp_path / 'once'}", "a", "b", "c"], deadline=2)
    assert episodes[0].crashes == 1
    assert [[sum(t.rewards.values()) for t in e.turns] for e in episodes] == [[0.4, 0.4, 10.4]] * 4
    metrics = episode_metrics(episodes, task)
    assert metrics["success"] == 1
    assert 0.25 <= metrics["crashes"] < 1


def test_a_crash_that_repeats_is_an_error_that_quotes_the_simulator():
    with pytest.raises(UserError, match=r"lost 5 times over.*ZeroDivisionError"):
        solved(["raise"])


def test_a_simulator_that_never_starts_is_given_up_soon(monkeypatch, caplog):
    monkeypatch.setattr(Toy, "env_id", "no_such_module:Corridor-v0")
    with pytest.raises(UserError, match=r"cannot start.*no_such_module"):
        solved(["a"] * 100)
    assert len(caplog.records) <= 6


def test_a_mix_with_a_grid_world_draws_its_tiles_in_one_thread(tmp_path):
    frozenlake._tile.cache_clear()
    options = "--data.env.name=frozenlake+rooms", "--episodes=32", f"--out={tmp_path / 'a.json'}"
    metrics = evaluate(["solver", *options]).metrics
    assert metrics["frozenlake/success"] == metrics["rooms/success"] == 1


def test_a_missing_library_names_the_command_that_installs_it():
    with pytest.raises(UserError, match=r"no_such_simulator.*make simulators"):
        solved(["missing"])


def test_killing_a_worker_in_mid_rollout_costs_only_its_episodes():
    agent = make_agent(env="rooms", simulators=SimulatorConfig(workers=2))
    runners, victims = make_runners(agent, range(10)), []
    for runner in runners:
        runner.parse = lambda reply, parse=runner.parse: vary(parse(reply), reply)
    undisturbed = roll_out(agent, runners)

    def kill_once(reply, answer=runners[0].answer):
        if len(runners[0].episode.turns) == 1 and not victims:
            doomed = runners[0]._env.process
            victims.extend(g for g in runners if g._env and g._env.process is doomed)
            os.kill(doomed.pid, signal.SIGKILL)
        answer(reply)

    runners[0].answer = kill_once
    rollout = roll_out(agent, runners)
    assert len(victims) == 5
    assert 1 <= sum(runner.episode.crashes for runner in runners) <= 5
    assert all(runner in victims for runner in runners if runner.episode.crashes)
    assert replies(rollout) == replies(undisturbed)
    assert [t.rewards for t in rollout.turns()] == [t.rewards for t in undisturbed.turns()]


def vary(trace, reply):
    return type(trace)(None, None, None, None, sum(reply.ids) % 2, False)


def test_workers_end_with_a_run_that_is_killed():
    code = (
        "import time; from tests.toy_simulator import Toy; from rwm_lit.config import *;"
        "from rwm_lit.envs.workers import Workers;"
        "env = Toy(EnvConfig('rooms'), Workers(SimulatorConfig())).make_env('val');"
        "env.reset(seed=0); print(env.process.pid, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as run:
        worker = psutil.Process(int(run.stdout.readline()))
        run.kill()
    deadline = time.monotonic() + 60
    while alive(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not alive(worker)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
