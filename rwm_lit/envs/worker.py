"""A worker process. It hosts several environments, and exits when its connection closes."""

import os
import pickle
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

from rwm_lit.errors import SimulatorCrash, UserError


class Host:
    def __init__(self) -> None:
        self._envs: dict[int, Any] = {}
        self._idle: list[Any] = []

    def reset(self, key: int, factory: bytes, fresh: bool, arguments: dict[str, Any]) -> Any:
        """A `fresh` environment is one that has never been used."""
        self.release(key)
        if fresh:
            self._close(self._idle)
        try:
            self._envs[key] = self._idle.pop()
        except IndexError:
            self._envs[key] = pickle.loads(factory)()
        return self._call(key, "reset", **arguments)

    def step(self, key: int, action: Any) -> Any:
        return self._call(key, "step", action)

    def release(self, key: int) -> None:
        if getattr(env := self._envs.pop(key, None), "reusable", False):
            self._idle.append(env)

    def close(self) -> None:
        for key in list(self._envs):
            self.release(key)
        self._close(self._idle)

    def _call(self, key: int, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self._envs[key], method)(*args, **kwargs)
        except SimulatorCrash:  # its state is unknown now
            self._close([self._envs.pop(key)])
            raise

    def _close(self, envs: list[Any]) -> None:
        while envs:
            with suppress(Exception):  # one that fails to close must not keep the others open
                envs.pop().close()


def serve(host: Host, descriptor: int) -> None:
    """Any error but the user's ends the process, since the simulator's state is then unknown."""
    os.set_inheritable(descriptor, False)
    connection = socket.socket(fileno=descriptor)
    requests = connection.makefile("rb")
    while True:
        try:
            name, *arguments = pickle.load(requests)
        except EOFError, ConnectionError:
            return
        try:
            answer = getattr(host, name)(*arguments)
        except SimulatorCrash as crash:
            answer = SimulatorCrash(str(crash), crash.caused)
        except UserError as error:
            answer = UserError(str(error))
        except BaseException as error:
            print(f"{type(error).__name__}: {error}".replace("\n", " "), flush=True)
            os._exit(1)
        with suppress(ConnectionError):
            connection.sendall(pickle.dumps(answer))


def main() -> None:
    """Each connection is a lane with a thread of its own. The first gets the main thread."""
    host, (first, *others) = Host(), map(int, sys.argv[1:])
    for descriptor in others:
        threading.Thread(target=serve, args=(host, descriptor), daemon=True).start()
    serve(host, first)
    host.close()
    os.killpg(0, signal.SIGKILL)  # the run has gone, and a simulator's own program must not stay


if __name__ == "__main__":
    main()
