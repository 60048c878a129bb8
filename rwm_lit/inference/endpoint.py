"""Chat completions from OpenAI, or from any server that speaks its protocol."""

import os
import re
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from rwm_lit.config import EndpointConfig
from rwm_lit.episode import Reply
from rwm_lit.errors import UserError

Messages = list[dict[str, Any]]

FAILURES_TO_GIVE_UP = 32  # in a row; the rest of a batch would only wait for the same time-outs


class NoReplyError(ValueError):
    """The service answered, but not with anything that the model wrote."""


class Endpoint:
    def __init__(self, config: EndpointConfig, any_temperature: bool = False) -> None:
        """With `any_temperature`, a model that has only one may answer at that one."""
        import openai  # slow to import

        key = os.environ.get(config.key_variable, "").strip()
        if not (key or config.base_url or os.environ.get("OPENAI_BASE_URL")):
            raise UserError(f"{config.model} needs a key in ${config.key_variable}, or a base_url")
        self._client = openai.OpenAI(
            api_key=key or "none",
            base_url=config.base_url,
            timeout=config.timeout,
            max_retries=config.retries,
        )
        self.config, self.last_failure = config, ""
        self._any_temperature, self._refused = any_temperature, set[str]()
        self.counts = Counter(calls=0, failed_calls=0, prompt_tokens=0, completion_tokens=0)
        self._lock, self._failures_in_a_row = threading.Lock(), 0

    def complete(
        self, chats: Sequence[Messages], temperature: float, max_tokens: int, **fields: Any
    ) -> list[Reply | None]:
        """Complete all chats concurrently. None stands for a failed call."""
        self._failures_in_a_row = 0
        fields |= {"temperature": temperature, "top_p": 1, "max_completion_tokens": max_tokens}
        if self._client.base_url.host != "api.openai.com":
            fields["top_k"] = -1  # or vLLM applies the model's own, which is 1 for Qwen2.5-VL
        fields |= self.config.options or {}
        # Its threads are daemons, so Ctrl-C need not wait for a stalled call.
        with ThreadPool(self.config.concurrency) as pool:
            return pool.map(lambda messages: self._call(messages, fields), chats, chunksize=1)

    def _call(self, messages: Any, fields: Mapping[str, Any]) -> Reply | None:
        import openai

        if self._failures_in_a_row >= FAILURES_TO_GIVE_UP:
            return None
        body = {k: x for k, x in fields.items() if x is not None and k not in self._refused}
        if "max_completion_tokens" in self._refused:
            body["max_tokens"] = fields["max_completion_tokens"]
        try:
            response = self._client.chat.completions.create(
                model=self.config.model, messages=messages, extra_body=body
            )
            completion, usage = _completion(response.choices[0]), response.usage
        # The client does not validate what a server sends with status 200.
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            if refused := self._dispensable(error, body):
                self._refused |= refused
                return self._call(messages, fields)
            with self._lock:
                self.counts.update(calls=1, failed_calls=1)
                self._failures_in_a_row += 1
                self.last_failure = _described(error)
            return None
        with self._lock:
            self.counts["calls"] += 1
            for name in "prompt_tokens", "completion_tokens":
                self.counts[name] += getattr(usage, name, None) or 0
            self._failures_in_a_row = 0
        return completion

    def _dispensable(self, error: Exception, body: Mapping[str, Any]) -> set[str]:
        """The fields that an error names, if they only restate what such a service does anyway."""
        if getattr(error, "status_code", None) not in (400, 422):
            return set()
        names = {"top_p", "top_k", "max_completion_tokens"}
        if self._any_temperature or body.get("temperature") == 1:
            names.add("temperature")
        complaint = str(getattr(error, "body", ""))  # its text leaves out all but OpenAI's form
        return {name for name in names & body.keys() if name in complaint}


def _described(error: Exception) -> str:
    """An error's kind, status, code and parameter. Its message may quote the key."""
    if isinstance(error, NoReplyError):
        return str(error)
    details = (str(getattr(error, name, None) or "") for name in ("status_code", "code", "param"))
    words = (word for word in details if re.fullmatch(r"\d{3}|[a-z_.]{1,60}", word))
    return " ".join([type(error).__name__, *dict.fromkeys(words)])


def _completion(choice: Any) -> Reply:
    """A model that refuses, or thinks up to the limit, has had its turn. Anything else was lost."""
    message, truncated = choice.message, choice.finish_reason == "length"
    if choice.finish_reason in ("error", "abort", "content_filter"):
        raise NoReplyError(f"a reply with finish_reason {choice.finish_reason}")
    content = message.refusal if message.content is None else message.content
    if content is None and not truncated:
        raise NoReplyError("a reply with no content")
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return Reply([], [], str(content or ""), truncated)
