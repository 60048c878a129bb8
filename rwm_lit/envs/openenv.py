"""A session on an OpenEnv server, as a Gymnasium environment."""

import base64
import io
import re
import string
import time
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image

from rwm_lit.config import URL
from rwm_lit.envs.observations import MAX_CHARACTERS, as_frame, value_at
from rwm_lit.envs.simulated import optional
from rwm_lit.errors import UserError

ATTEMPTS, PAUSE = 10, 0.2  # to get a session, while the server lets go of the last one
PRINTABLE = "".join(filter(str.isprintable, map(chr, range(0x3000)))) + string.whitespace


class OpenEnv(gymnasium.Env[dict[str, Any], Any]):
    def __init__(
        self,
        url: str,
        action: str | Sequence[Mapping[str, Any]],
        pictures: Mapping[str, str | None] | Sequence[str] = (),
    ) -> None:
        """`action` is the field that takes the answer as text, or a list of whole actions.

        `pictures` names the fields that hold one. For a flat list, map it to its shape's field.
        """
        if not re.fullmatch(URL.replace("https?", "(?:http|ws)s?"), url):
            raise UserError("an OpenEnv url must be http(s)://host:port, without a password")
        self._client_class = optional("openenv.core.generic_client", "openenv").GenericEnvClient
        self._url, self._action, self._client = url, action, cast(Any, None)
        self._pictures = pictures if isinstance(pictures, Mapping) else dict.fromkeys(pictures)
        text = spaces.Text(MAX_CHARACTERS, charset=PRINTABLE)
        self.action_space = text if isinstance(action, str) else spaces.Discrete(len(action))
        self.observation_space = spaces.Dict()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        for attempt in count(1):
            try:
                self._client = (
                    self._client or self._client_class(base_url=self._url).sync().connect()
                )
                return self._observation(self._client.reset(seed=seed)), {}
            except RuntimeError as error:
                self.close()
                if "CAPACITY" not in str(error) or attempt == ATTEMPTS:
                    raise
                time.sleep(PAUSE)
        raise AssertionError

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        fields = {self._action: action} if isinstance(self._action, str) else self._action[action]
        result = self._client.step(dict(fields))
        info = {**(result.metadata or {}), **result.observation}
        return self._observation(result), result.reward or 0.0, result.done, False, info

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _observation(self, result: Any) -> dict[str, Any]:
        observation = {k: x for k, x in result.observation.items() if k != "metadata"}
        for key, shape in self._pictures.items():
            value = value_at(observation, key, "arguments.pictures")
            if isinstance(value, str):
                value = Image.open(io.BytesIO(base64.b64decode(value.rpartition("base64,")[2])))
            elif shape and value is not None:
                value = np.reshape(value, value_at(observation, shape, "arguments.pictures"))
            observation[key] = value if value is None else as_frame(value, f"the server's {key} is")
        return observation
