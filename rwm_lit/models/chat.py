"""A conversation as tokens, in the model's own chat template.

The template is rendered once around placeholders and cut into parts. An episode's buffer is then
built by appending, so that sampled ids are never decoded and tokenized again.
"""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from rwm_lit.episode import Picture
from rwm_lit.errors import UserError
from rwm_lit.models.family import Family

SYSTEM, USER, REPLY = "\ue000", "\ue001", "\ue002"  # private-use characters, as placeholders


class Chat:
    def __init__(self, family: Family) -> None:
        self._family, self._processor = family, family.processor
        tokenizer = self._processor.tokenizer
        # A copy for text alone: whatever spells a control token is tokenized as plain characters.
        spec = json.loads(tokenizer.backend_tokenizer.to_str())
        for token in () if family.legacy else spec["added_tokens"]:
            token["special"] |= _is_control(token["content"], spec["model"].get("vocab", ()))
        self._text = Tokenizer.from_str(json.dumps(spec))
        self._text.encode_special_tokens = True
        self._text.no_padding()
        self._text.no_truncation()
        self._piece = cache(lambda token: self._text.decode([token], skip_special_tokens=True))
        added = self._text.get_added_tokens_decoder()
        self._controls = {token.content: [i] for i, token in added.items() if token.special}
        special = {ids[0] for ids in self._controls.values()}
        self._splitter = re.compile(f"({'|'.join(map(re.escape, self._controls))})")
        self._image, self._image_ids = str(self._processor.image_token), cache(family.image_ids)
        self._parts = cache(self._cut)

        first = self._render(SYSTEM, [USER], images=1)
        before_reply, after_reply = self._render(SYSTEM, [USER, REPLY, USER], 1).split(REPLY)
        self._reply_lead, end = before_reply.removeprefix(first), self._split(after_reply)[0]
        if end not in self._controls:
            raise UserError("the model's chat template does not end replies with a control token")
        self.end_id = self._controls[end][0]

        unused = range(self._text.get_vocab_size(), family.config.text_config.vocab_size)
        self.banned_ids = [*sorted(special - {self.end_id}), *unused]

    def prefix(self, system: str, image: bool = True) -> list[int]:
        """The tokens before a first turn's first image, or before its text if it has none."""
        return self._fill(self._parts(int(image))[0], SYSTEM, system)

    def turn(
        self, text: str, last_reply: list[int] | None, images: Sequence[Picture] = ()
    ) -> list[int]:
        """A user turn's tokens, from the end of the prefix or the last reply to the next reply."""
        _, first, later = self._parts(len(images))
        parts = self._fill(later if last_reply else first, USER, text, images)
        return self._missing_end(last_reply) + parts

    def reply(self, text: str) -> list[int]:
        """The ids with which the model would say this."""
        return [*self.encode(self._reply_lead + text), self.end_id]

    def decode(self, ids: list[int]) -> str:
        return str(self._text.decode(ids, skip_special_tokens=True)).strip()

    def pieces(self, ids: list[int]) -> list[str]:
        """Each token's text. A character that spans tokens is garbled, but tags never are."""
        return list(map(self._piece, ids))

    def verify(self, system: str, user: str, reply: str, images: Sequence[Picture]) -> None:
        """Check our tokens against the model's own template and processor."""
        # The processor would take text that spells a control token for the real one.
        system, user, reply = (self._splitter.sub("", text) for text in (system, user, reply))
        family, whole = self._family, self.reply(reply)
        square = Picture(np.zeros((family.image_size, family.image_size, 3), np.uint8))
        if (made := self._process(self._image, [square])) != self._image_ids(family.size(square)):
            raise UserError(
                f"model.backbone.image_size {family.image_size} is outside the range that the "
                f"model's processor keeps: it makes {len(made)} tokens of such an image"
            )
        for shown in images, []:
            ours = self.prefix(system, bool(shown)) + self.turn(user, None, shown) + whole
            ours += self.turn(user, whole, shown) + whole[:-1]  # cut at the length limit
            ours += self.turn(user, whole[:-1], shown)
            text = self._render(system, [user, reply, user, reply, user], len(shown))
            if ours != self._process(text, [*shown] * 3, **family.unscaled):
                raise UserError(
                    "the model's chat template cannot be built by appending turns, "
                    "so training would see other tokens than the model expects"
                )

    def _missing_end(self, reply: list[int] | None) -> list[int]:
        return [self.end_id] if reply and reply[-1] != self.end_id else []

    def _render(self, system: str, texts: list[str], images: int) -> str:
        def message(role: str, text: str) -> dict[str, Any]:
            pictures = [{"type": "image"}] * images * (role == "user")
            return {"role": role, "content": [*pictures, {"type": "text", "text": text}]}

        turns = [message(("user", "assistant")[i % 2], text) for i, text in enumerate(texts)]
        messages = [message("system", system), *turns]
        return str(self._processor.apply_chat_template(messages, add_generation_prompt=True))

    def _process(self, text: str, images: Sequence[Picture], **options: Any) -> list[int]:
        frames = list(map(self._family.scaled, images)) or None
        inputs = self._processor(text=[text], images=frames, add_special_tokens=False, **options)
        return list(inputs["input_ids"][0])

    def _split(self, rendered: str) -> list[str]:
        return [part for part in self._splitter.split(rendered) if part]

    def _cut(self, images: int) -> tuple[list[str], list[str], list[str]]:
        """The template's parts with so many images a turn: prefix, first turn, and later turns."""
        parts = self._split(self._render(SYSTEM, [USER], images))
        cut = next(i for i, part in enumerate(parts) if (self._image if images else USER) in part)
        later = self._render(SYSTEM, [USER, REPLY, USER], images).split(REPLY)[1]
        return parts[:cut], parts[cut:], self._split(later)[1:]

    def _fill(
        self, parts: list[str], placeholder: str, text: str, images: Sequence[Picture] = ()
    ) -> list[int]:
        ids, sizes = [], map(self._family.size, images)
        for part in parts:
            known = (
                self._image_ids(next(sizes)) if part == self._image else self._controls.get(part)
            )
            ids += known or self.encode(part.replace(placeholder, text))
        return ids

    def encode(self, text: str) -> list[int]:
        return list(self._text.encode(text, add_special_tokens=False).ids)


def _is_control(token: str, vocabulary: Any) -> bool:
    """Qwen marks `<tool_call>` and its like as ordinary text. Replies do need `<think>`."""
    return token.startswith("<") and token.strip("</>") != "think" and token not in vocabulary
