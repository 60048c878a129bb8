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

from rwm_lit.episode import Picture, Prompt
from rwm_lit.errors import UserError
from rwm_lit.models.chat_templates import REPLY, SYSTEM, USER, render, stand_in
from rwm_lit.models.family import Family, ImageSize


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
        self._image, self._parts = str(self._processor.image_token), cache(self._cut)
        self._image_ids = cache(lambda size: self._expansion(size)[1])
        self._around_image = self._expansion(family.probe_size)[::2]
        # As the processor does, unless the template starts with that token itself.
        opens = tokenizer.bos_token and tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id]
        self._start = tokenizer.bos_token if opens else ""
        if template := stand_in(self._processor):
            self._processor.chat_template = template
        self.replaces_template = bool(template)
        self._trims = f"{USER} \n" not in self._render(SYSTEM, [f"{USER} \n"], 0)

        first = self._render(SYSTEM, [USER], images=1)
        if SYSTEM not in first:
            raise UserError("its chat template leaves out the system prompt")
        before_reply, after_reply = self._render(SYSTEM, [USER, REPLY, USER], 1).split(REPLY)
        self._reply_lead, end = before_reply.removeprefix(first), self._split(after_reply)[0]
        if end not in self._controls:
            raise UserError("its chat template does not end replies with a control token")
        self.end_id = self._controls[end][0]

        unused = range(self._text.get_vocab_size(), family.text_config.vocab_size)
        self.banned_ids = [*sorted(special - {self.end_id}), *unused]

    def prefix(self, system: str, image: bool = True) -> list[int]:
        """The tokens before a first turn's first image, or before its text if it has none."""
        return self._fill(self._parts(int(image))[0], system, "")

    def turn(
        self,
        text: str,
        last_reply: list[int] | None,
        images: Sequence[Picture] = (),
        system: str = "",
    ) -> list[int]:
        """A user turn's tokens, from the end of the prefix or the last reply to the next reply.

        Some templates put the `system` prompt into the first turn.
        """
        _, first, later = self._parts(len(images))
        parts = self._fill(later if last_reply else first, system, text, images)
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
        for shown in images, []:
            ours = self.prefix(system, bool(shown)) + self.turn(user, None, shown, system) + whole
            ours += self.turn(user, whole, shown) + whole[:-1]  # cut at the length limit
            ours += self.turn(user, whole[:-1], shown)
            text = self._render(system, [user, reply, user, reply, user], len(shown))
            frames = list(map(family.scaled, shown)) * 3
            inputs = family.process([text], frames or None, **family.unscaled)
            if ours != list(inputs["input_ids"][0]):
                raise UserError(
                    "its chat template cannot be built by appending turns, "
                    "so training would see other tokens than the model expects"
                )
            made = {} if family.packed else family.stock_inputs([Prompt(ours)], frames)
            for name in inputs if made else ():
                if not np.array_equal(np.ravel(made.get(name, ())), np.ravel(inputs[name])):
                    raise UserError(f"its processor's {name} cannot be built an image at a time")

    def _missing_end(self, reply: list[int] | None) -> list[int]:
        return [self.end_id] if reply and reply[-1] != self.end_id else []

    def _render(self, system: str, texts: list[str], images: int) -> str:
        text = render(self._processor, system, texts, images)
        return text if text.startswith(self._start) else self._start + text

    def _expansion(self, size: ImageSize) -> tuple[str, list[int], str]:
        """An image's tokens, and the text that the processor puts before and after them."""
        ids, controls = self._family.image_ids(size), {x for (x,) in self._controls.values()}
        first, *_, last = [i for i, token in enumerate(ids) if token in controls] * 2
        before, after = (self._text.decode(part) for part in (ids[:first], ids[last + 1 :]))
        return before, ids[first : last + 1], after

    def _split(self, rendered: str) -> list[str]:
        rendered = rendered.replace(self._image, self._image.join(self._around_image))
        return [part for part in self._splitter.split(rendered) if part]

    def _cut(self, images: int) -> tuple[list[str], list[str], list[str]]:
        """The template's parts with so many images a turn: prefix, first turn, and later turns."""
        parts = self._split(self._render(SYSTEM, [USER], images))
        cut = next(i for i, part in enumerate(parts) if (self._image if images else USER) in part)
        later = self._render(SYSTEM, [USER, REPLY, USER], images).split(REPLY)[1]
        return parts[:cut], parts[cut:], self._split(later)[1:]

    def _fill(
        self, parts: list[str], system: str, text: str, images: Sequence[Picture] = ()
    ) -> list[int]:
        ids, sizes = [], map(self._family.size, images)
        texts = {ord(SYSTEM): system, ord(USER): text.strip() if self._trims else text}
        for part in parts:
            known = (
                self._image_ids(next(sizes)) if part == self._image else self._controls.get(part)
            )
            ids += known or self.encode(part.translate(texts))
        return ids

    def encode(self, text: str) -> list[int]:
        return list(self._text.encode(text, add_special_tokens=False).ids)


def _is_control(token: str, vocabulary: Any) -> bool:
    """Qwen marks `<tool_call>` and its like as ordinary text. Replies do need `<think>`."""
    return token.startswith("<") and token.strip("</>") != "think" and token not in vocabulary
