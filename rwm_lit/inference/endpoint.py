"""Chat completions from OpenAI, or from any server that speaks its protocol."""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rwm_lit.config import EndpointConfig
from rwm_lit.episode import Reply
from rwm_lit.errors import UserError

Messages = list[dict[str, Any]]

FAILURES_TO_GIVE_UP = 32  # in a row; the rest of a batch would only wait for the same time-outs


class NoReplyError(ValueError):
    """The service answered, but not with anything that the model wrote."""


class Endpoint:
    def __init__(self, config: EndpointConfig) -> None:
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
        self.counts = Counter(calls=0, failed_calls=0, prompt_tokens=0, completion_tokens=0)
        self._lock, self._failures_in_a_row = threading.Lock(), 0

    def complete(self, chats: Sequence[Messages], **options: Any) -> list[Reply | None]:
        """Complete all chats concurrently. None stands for a failed call."""
        self._failures_in_a_row = 0
        with ThreadPoolExecutor(self.config.concurrency) as pool:
            return list(pool.map(lambda messages: self._call(messages, options), chats))

    def _call(self, messages: Any, options: dict[str, Any]) -> Reply | None:
        import openai

        if self._failures_in_a_row >= FAILURES_TO_GIVE_UP:
            return None
        try:
            response = self._client.chat.completions.create(
                model=self.config.model, messages=messages, **options
            )
            completion, usage = _completion(response.choices[0]), response.usage
        # The client does not validate what a server sends with status 200.
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            with self._lock:
                self.counts.update(calls=1, failed_calls=1)
                self._failures_in_a_row += 1
                # Never the server's own message, which may quote the key.
                self.last_failure = f"{type(error).__name__} {getattr(error, 'status_code', '')}"
                if isinstance(error, NoReplyError):
                    self.last_failure = str(error)
            return None
        with self._lock:
            self.counts["calls"] += 1
            for name in "prompt_tokens", "completion_tokens":
                self.counts[name] += getattr(usage, name, None) or 0
            self._failures_in_a_row = 0
        return completion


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
