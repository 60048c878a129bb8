"""Rendering a chat template, and replacing one that training cannot follow.

An episode's tokens are built by appending, and its earlier beliefs must stay in the context. Some
templates open each reply with `<think>`, strip earlier thoughts, or space an earlier reply
otherwise than a new one. A plain template with the same control tokens replaces those.
"""

import json
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

SYSTEM, USER, REPLY = "\ue000", "\ue001", "\ue002"  # private-use characters, as placeholders
THOUGHTFUL = f"<think>thought</think>{REPLY}"
OPENING = re.compile(r"<think>\s*(</think>\s*)?$")
INCIDENTAL = re.compile(r"<think>\s*(thought)?\s*</think>|<think>|\s")
PLAIN = """\
{{ HEAD }}{% for message in messages %}\
{% if message.role == 'user' and loop.first %}{{ AFTER_SYSTEM }}{% endif %}\
{% set lead = LEAD if message.role == 'user' else '' %}\
{% if message.content is string %}{{ lead + message.content }}{% else %}\
{% for part in message.content %}{{ lead + part.text if part.type == 'text' else IMAGE }}\
{% endfor %}{% endif %}\
{{ {'system': AFTER_SYSTEM, 'user': AFTER_USER, 'assistant': END}[message.role] }}\
{% if message.role == 'assistant' and not loop.last %}{{ BEFORE_USER }}{% endif %}\
{% endfor %}"""


def render(
    processor: Any, system: str, texts: Sequence[str], images: int, template: str | None = None
) -> str:
    """A conversation that ends with a user's turn, and the opening of the reply to it."""

    def message(role: str, text: str) -> dict[str, Any]:
        pictures = [{"type": "image"}] * images * (role == "user")
        return {"role": role, "content": [*pictures, {"type": "text", "text": text}]}

    turns = [message(("user", "assistant")[i % 2], text) for i, text in enumerate(texts)]
    messages = [message("system", system), *turns]
    return str(processor.apply_chat_template(messages, template, add_generation_prompt=True))


def stand_in(processor: Any) -> str | None:
    """A template in place of the processor's, if that needs one and differs from it no further."""
    first, turns = render(processor, SYSTEM, [USER], 0), [USER, THOUGHTFUL, USER, THOUGHTFUL, USER]
    later = render(processor, SYSTEM, turns, 0)
    appends = later.startswith(first) and later[len(first) :].lstrip().startswith(THOUGHTFUL)
    if (appends and not OPENING.search(first)) or SYSTEM not in first:
        return None
    head, after_system, after_user = re.split(f"[{SYSTEM}{USER}]", OPENING.sub("", first))
    between = re.split(f"[{REPLY}{USER}]", later)[2]
    end = re.match(r"\s*(<[^>]*>)?", between)
    pictured = re.split(f"[{SYSTEM}{USER}]", render(processor, SYSTEM, [USER], 1))[1]
    same = takewhile(lambda pair: pair[0] == pair[1], zip(after_system, pictured, strict=False))
    lead = after_system[len(list(same)) :]  # what stands between a turn's images and its text
    parts = {
        "HEAD": head,
        "AFTER_SYSTEM": after_system.removesuffix(lead),
        "IMAGE": pictured.removeprefix(after_system.removesuffix(lead)).removesuffix(lead),
        "LEAD": lead,
        "AFTER_USER": after_user,
        "END": end and end[0],
        "BEFORE_USER": end and between[end.end() :].removesuffix(lead),
    }
    template = re.sub("|".join(parts), lambda x: json.dumps(parts[x[0]], ensure_ascii=False), PLAIN)
    for images in range(3):
        both = (render(processor, SYSTEM, turns, images, own) for own in (None, template))
        if len({INCIDENTAL.sub("", text) for text in both}) > 1:
            return None
    return template
