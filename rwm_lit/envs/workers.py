"""Environments in processes of their own, which may crash or hang without taking the run along."""

import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from rwm_lit.config import SimulatorConfig
from rwm_lit.envs.worker import Host
from rwm_lit.errors import SimulatorCrash, UserError, log

START_DEADLINES = 10  # a process's first call loads the simulator, and AI2-THOR downloads itself
MAX_WORKERS = 4  # unless asked for: each can cost over 1 GB
MAX_LANES = 128  # calls at once, over all workers of an environment that mostly waits
THREADS_PER_WORKER = 4  # so that one seldom idles while all threads wait for another
CLOSING_SECONDS = 10  # for environments to close, before their worker is killed


class Process:
    """A worker process. Each lane serves one call at a time. After a crash it is dropped."""

    def __init__(self, deadline: float, lanes: int) -> None:
        ours, theirs = zip(*(socket.socketpair() for _ in range(lanes)), strict=True)
        descriptors = [end.fileno() for end in theirs]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        defaults = {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0", "PYTHONHASHSEED": "0"}
        # Not a fork, in which graphics drivers hang. Its own session keeps Ctrl-C from it.
        child = subprocess.Popen(
            [sys.executable, "-m", "rwm_lit.envs.worker", *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            pass_fds=descriptors,
            start_new_session=True,
            env={
                **defaults,
                **os.environ,
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            },
        )
        for end in theirs:
            end.close()
        self.pid, self.failure, self.episodes = child.pid, "", [0] * lanes
        self._lanes = [(end, end.makefile("rb"), threading.Lock()) for end in ours]
        self._deadline, self.answered, self._failing = deadline, False, threading.Lock()
        self.stop = weakref.finalize(self, _stop, child, self._lanes)

    def call(self, lane: int, *request: Any) -> Any:
        connection, answers, lock = self._lanes[lane]
        with lock:
            if self.failure:
                raise SimulatorCrash(self.failure)
            seconds = self._deadline * (1 if self.answered else START_DEADLINES)
            try:
                connection.settimeout(seconds)
                connection.sendall(pickle.dumps(request))
                answer, self.answered = pickle.load(answers), True
            except TimeoutError as error:
                what = f"gave no answer to {request[0]} in {seconds:g} s (data.simulators.deadline)"
                raise self._fail(what) from error
            except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
                raise self._fail("died") from error
        if isinstance(answer, UserError):
            raise answer
        return answer

    def _fail(self, what: str) -> SimulatorCrash:
        with self._failing:
            if self.failure:  # another lane found out first
                return SimulatorCrash(self.failure)
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 500))
            last_words = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
            self.failure = f"an environment's worker {what}" + (
                f": {last_words}" * bool(last_words)
            )
        log.warning(self.failure)
        return SimulatorCrash(self.failure, caused=True)


def _stop(child: subprocess.Popen[bytes], lanes: Sequence[tuple[Any, Any, Any]]) -> None:
    """A worker closes its environments when its first lane ends."""
    with suppress(OSError, subprocess.TimeoutExpired):
        lanes[0][0].shutdown(socket.SHUT_RDWR)
        child.wait(CLOSING_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)  # with whatever it started
    child.wait()
    for connection, answers, _ in lanes:
        connection.close()
        answers.close()


class InProcess:
    """Stands in for a worker, so that an environment can be debugged."""

    def __init__(self) -> None:
        self._host, self.failure, self.answered, self.episodes = Host(), "", True, [0]
        self.stop = weakref.finalize(self, self._host.close)

    def call(self, lane: int, name: str, *arguments: Any) -> Any:
        return getattr(self._host, name)(*arguments)


class Workers:
    """A pool of worker processes. They start on demand, and a failed one is replaced."""

    def __init__(self, config: SimulatorConfig) -> None:
        self.config, self._lock = config, threading.Lock()
        default = min(MAX_WORKERS, os.cpu_count() or 1)
        self.count = default if config.workers is None else config.workers
        self._failed_starts: list[str] = []  # why the latest workers failed before any answer
        # Each simulator has its own, since their graphics drivers cannot share a process.
        self.processes: defaultdict[str, list[Any]] = defaultdict(list)

    def acquire(
        self, name: str, factory: bytes, lanes: int = 1, most: int | None = None
    ) -> RemoteEnv:
        """An environment that the pickled `factory` makes, in one of at most `most` workers."""
        count = min(self.count, most or self.count)
        lanes = math.ceil(lanes / max(1, count))
        with self._lock:
            for failed in (process for process in self.processes[name] if process.failure):
                self._failed_starts = (
                    [] if failed.answered else [*self._failed_starts, failed.failure]
                )
            if len(self._failed_starts) > self.count:
                raise UserError(f"{name} cannot start: {self._failed_starts[-1]}")
            for process in self.processes[name]:
                if count and len(process.episodes) < lanes and not any(process.episodes):
                    process.stop()  # the environment has turned out to need more lanes
            own = self.processes[name] = [
                p for p in self.processes[name] if p.stop.alive and not p.failure
            ]
            if len(own) < max(1, count) and all(all(process.episodes) for process in own):
                own.append(Process(self.config.deadline, lanes) if count else InProcess())
            process = min(own, key=lambda process: min(process.episodes))
            lane = process.episodes.index(min(process.episodes))
            process.episodes[lane] += 1
        return RemoteEnv(process, lane, factory)

    def release(self, env: RemoteEnv) -> None:
        with suppress(SimulatorCrash):  # its episode is whole all the same
            env.process.call(env.lane, "release", id(env))
        with self._lock:
            env.process.episodes[env.lane] -= 1

    def close(self) -> None:
        """Close every environment, and end the workers. Any later use starts new ones."""
        for name in list(self.processes):
            for process in self.processes.pop(name):
                process.stop()


class RemoteEnv:
    """Stands for a Gymnasium environment in a worker, and keeps its latest `info`."""

    def __init__(self, process: Process | InProcess, lane: int, factory: bytes) -> None:
        self.process, self.lane, self._factory = process, lane, factory
        self.options: dict[str, Any] = {}  # for every reset
        self.level_of: Callable[[int], str | None] = lambda seed: None  # if a reset names none

    def reset(self, seed: int = 0, options: Any = None, fresh: bool = False) -> tuple[Any, Any]:
        level = (options or {}).get("level") or self.level_of(seed)
        arguments = {"seed": seed, "options": self.options | {"level": level}}
        observation, self.info = self._call("reset", self._factory, fresh, arguments)
        self.level: str = self.info["level"]
        return observation, self.info

    def step(self, action: Any) -> tuple[Any, ...]:
        *outcome, self.info = self._call("step", action)
        return *outcome, self.info

    def _call(self, name: str, *arguments: Any) -> Any:
        return self.process.call(self.lane, name, id(self), *arguments)
