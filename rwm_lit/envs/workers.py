"""Simulators in processes of their own, which may crash or hang without taking the run along."""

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
from contextlib import suppress
from typing import Any

from rwm_lit.config import SimulatorConfig
from rwm_lit.errors import SimulatorCrash, UserError, log

START_DEADLINES = 10  # a process's first call loads the simulator, and AI2-THOR downloads itself
MAX_WORKERS = 4  # unless asked for: each can cost over 1 GB


class Process:
    """A worker process. It serves one call at a time, and is dropped after a crash."""

    def __init__(self, deadline: float) -> None:
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        # Not a fork, in which graphics drivers hang. Its own session keeps Ctrl-C from it.
        child = subprocess.Popen(
            [sys.executable, "-m", "rwm_lit.envs.worker", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env={"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0", **os.environ},
        )
        theirs.close()
        self.pid, self.episodes, self.failure = child.pid, 0, ""
        self._socket, self._answers, self._lock = ours, ours.makefile("rb"), threading.Lock()
        self._deadline, self.answered = deadline, False
        self.stop = weakref.finalize(self, _kill, child, ours, self._answers)

    def call(self, *request: Any) -> Any:
        with self._lock:
            if self.failure:
                raise SimulatorCrash(self.failure)
            seconds = self._deadline * (1 if self.answered else START_DEADLINES)
            try:
                self._socket.settimeout(seconds)
                self._socket.sendall(pickle.dumps(request))
                answer, self.answered = pickle.load(self._answers), True
            except TimeoutError as error:
                what = f"gave no answer in {seconds:g} s (data.simulators.deadline)"
                raise self._fail(what) from error
            except (EOFError, OSError, pickle.UnpicklingError) as error:
                raise self._fail("died") from error
        if isinstance(answer, UserError):
            raise answer
        return answer

    def _fail(self, what: str) -> SimulatorCrash:
        self.stop()
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 500))
        last_words = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.failure = f"a simulator's worker {what}" + (f": {last_words}" if last_words else "")
        log.warning(self.failure)
        return SimulatorCrash(self.failure, caused=True)


def _kill(child: "subprocess.Popen[bytes]", *files: Any) -> None:
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)  # with whatever it started
    child.wait()
    for file in files:
        file.close()


class Workers:
    """A pool of worker processes. They start on demand, and a failed one is replaced."""

    def __init__(self, config: SimulatorConfig) -> None:
        self.config, self._lock = config, threading.Lock()
        self.count = config.workers or min(MAX_WORKERS, os.cpu_count() or 1)
        self._failed_starts: list[
            str
        ] = []  # why the latest workers failed before their first answer
        # Each simulator has its own, since their graphics drivers cannot share a process.
        self.processes: defaultdict[str, list[Process]] = defaultdict(list)

    def acquire(self, env_id: str, **arguments: Any) -> "RemoteEnv":
        with self._lock:
            for failed in (process for process in self.processes[env_id] if process.failure):
                self._failed_starts = (
                    [] if failed.answered else [*self._failed_starts, failed.failure]
                )
            own = self.processes[env_id] = [p for p in self.processes[env_id] if not p.failure]
            if len(self._failed_starts) > self.count:
                raise UserError(f"{env_id} cannot start: {self._failed_starts[-1]}")
            if len(own) < self.count and all(process.episodes for process in own):
                own.append(Process(self.config.deadline))
            process = min(own, key=lambda process: process.episodes)
            process.episodes += 1
        return RemoteEnv(process, env_id, arguments)

    def release(self, env: "RemoteEnv") -> None:
        with self._lock:
            env.process.episodes -= 1
        with suppress(SimulatorCrash):  # its episode is whole all the same
            env.process.call("release", id(env))


class RemoteEnv:
    """Stands for a Gymnasium environment in a worker, and keeps its latest `info`."""

    def __init__(self, process: Process, env_id: str, arguments: dict[str, Any]) -> None:
        self.process, self._recipe = process, (env_id, arguments)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        frame, self.info = self.process.call("reset", id(self), *self._recipe, arguments)
        self.level: str = self.info["level"]
        return frame, self.info

    def step(self, action: Any) -> tuple[Any, ...]:
        *outcome, self.info = self.process.call("step", id(self), action)
        return *outcome, self.info
