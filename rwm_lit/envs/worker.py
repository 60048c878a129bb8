"""A worker process. It hosts several environments, and exits when its connection closes."""

import os
import pickle
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

import gymnasium

from rwm_lit.errors import UserError


class Host:
    def __init__(self) -> None:
        self._envs: dict[int, Any] = {}

    def reset(self, key: int, env_id: str, made_with: dict[str, Any], given: dict[str, Any]) -> Any:
        self._envs[key] = gymnasium.make(env_id, **made_with).unwrapped
        return self._envs[key].reset(**given)

    def step(self, key: int, action: Any) -> Any:
        return self._envs[key].step(action)

    def release(self, key: int) -> None:
        self._envs.pop(key, None)


def serve(connection: socket.socket) -> None:
    """Any error but the user's ends the process, since the simulator's state is then unknown."""
    requests = connection.makefile("rb")
    host = Host()
    while True:
        try:
            name, *arguments = pickle.load(requests)
        except (EOFError, ConnectionError):
            return
        try:
            answer = getattr(host, name)(*arguments)
        except UserError as error:
            answer = UserError(str(error))
        with suppress(ConnectionError):
            connection.sendall(pickle.dumps(answer))


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    serve(socket.socket(fileno=descriptor))
    os.killpg(0, signal.SIGKILL)  # the run has gone, and a simulator's own program must not stay
