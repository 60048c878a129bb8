"""A conversation as tokens, in the model's own chat template.

The template is rendered once around placeholders and cut into parts. An episode's buffer is then
built by appending, so that sampled ids are never decoded and tokenized again.
"""

import re
from functools import cache
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from rwm_lit.errors import UserError
from rwm_lit.models.family import Family

SYSTEM, USER, REPLY = "\ue000", "\ue001", "\ue002"  # private-use characters, as placeholders


class Chat:
    def __init__(self, family: Family) -> None:
        self._family, self._processor = family, family.processor
        tokenizer = self._processor.tokenizer
        # A copy for text alone: whatever spells a control token is tokenized as plain characters.
        self._text = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._text.encode_special_tokens = True
        self._text.no_padding()
        self._text.no_truncation()
        self._piece = cache(lambda token: self._text.decode([token], skip_special_tokens=True))
        added = self._text.get_added_tokens_decoder()
        self._controls = {token.content: [i] for i, token in added.items() if token.special}
        special = {ids[0] for ids in self._controls.values()}
        self._splitter = re.compile(f"({'|'.join(map(re.escape, self._controls))})")
        self._blank = np.zeros((family.image_size, family.image_size, 3), np.uint8)
        image = str(self._processor.image_token)
        self._controls[image] = self._process(image, images=1)

        first = self._render(SYSTEM, [USER])
        before_reply, after_reply = self._render(SYSTEM, [USER, REPLY, USER]).split(REPLY)
        self._reply_lead = before_reply.removeprefix(first)
        end, *self._later_turn = self._split(after_reply)
        if end not in self._controls:
            raise UserError("the model's chat template does not end replies with a control token")
        self.end_id = self._controls[end][0]
        self._prefix, self._first_turn = self._cut(first, image)
        self._text_prefix, self._text_turn = self._cut(self._render(SYSTEM, [USER], False), USER)
        after_text = self._render(SYSTEM, [USER, REPLY, USER], image=False).split(REPLY)[1]
        self._later_text_turn = self._split(after_text)[1:]

        unused = range(self._text.get_vocab_size(), family.config.text_config.vocab_size)
        self.banned_ids = [*sorted(special - {self.end_id}), *unused]

    def prefix(self, system: str, image: bool = True) -> list[int]:
        return self._fill(self._prefix if image else self._text_prefix, SYSTEM, system)

    def turn(self, text: str, last_reply: list[int] | None) -> list[int]:
        """A user turn's tokens, from the end of the last reply to the start of the next."""
        parts = self._later_turn if last_reply else self._first_turn
        return self._missing_end(last_reply) + self._fill(parts, USER, text)

    def question(self, text: str, last_reply: list[int] | None = None) -> list[int]:
        """The tokens of a user turn that has no image."""
        parts = self._later_text_turn if last_reply else self._text_turn
        return self._missing_end(last_reply) + self._fill(parts, USER, text)

    def reply(self, text: str) -> list[int]:
        """The ids with which the model would say this."""
        return [*self.encode(self._reply_lead + text), self.end_id]

    def decode(self, ids: list[int]) -> str:
        return str(self._text.decode(ids, skip_special_tokens=True)).strip()

    def pieces(self, ids: list[int]) -> list[str]:
        """Each token's text. A character that spans tokens is garbled, but tags never are."""
        return list(map(self._piece, ids))

    def verify(self, system: str, user: str, reply: str) -> None:
        """Check our buffer against the model's own template and processor."""
        whole = self.reply(reply)
        ours = self.prefix(system) + self.turn(user, None) + whole + self.turn(user, whole)
        ours += whole[:-1] + self.turn(user, whole[:-1])  # cut at the length limit
        theirs = self._process(self._render(system, [user, reply, user, reply, user]), images=3)
        ours_text = self.prefix(system, image=False) + self.question(user)
        ours_text += whole + self.question(user, whole)
        theirs_text = self._process(self._render(system, [user, reply, user], False), images=0)
        if ours != theirs or ours_text != theirs_text:
            raise UserError(
                "the model's chat template cannot be built by appending turns, "
                "so training would see other tokens than the model expects"
            )
        made = ours.count(self._family.config.image_token_id) // 3
        if made != self._family.image_side**2:
            raise UserError(
                f"model.backbone.image_size {self._family.image_size} is outside the range that "
                f"the model's processor keeps: it makes {made} tokens of such an image"
            )

    def _missing_end(self, reply: list[int] | None) -> list[int]:
        return [self.end_id] if reply and reply[-1] != self.end_id else []

    def _render(self, system: str, texts: list[str], image: bool = True) -> str:
        def message(role: str, text: str) -> dict[str, Any]:
            pictures = [{"type": "image"}] if image and role == "user" else []
            return {"role": role, "content": [*pictures, {"type": "text", "text": text}]}

        turns = [message(("user", "assistant")[i % 2], text) for i, text in enumerate(texts)]
        messages = [message("system", system), *turns]
        return str(self._processor.apply_chat_template(messages, add_generation_prompt=True))

    def _process(self, text: str, images: int) -> list[int]:
        inputs = self._processor(
            text=[text], images=[self._blank] * images or None, add_special_tokens=False
        )
        return list(inputs["input_ids"][0])

    def _split(self, rendered: str) -> list[str]:
        return [part for part in self._splitter.split(rendered) if part]

    def _cut(self, rendered: str, marker: str) -> tuple[list[str], list[str]]:
        parts = self._split(rendered)
        cut = next(i for i, part in enumerate(parts) if marker in part)
        return parts[:cut], parts[cut:]

    def _fill(self, parts: list[str], placeholder: str, text: str) -> list[int]:
        ids = []
        for part in parts:
            ids += self._controls.get(part) or self.encode(part.replace(placeholder, text))
        return ids

    def encode(self, text: str) -> list[int]:
        return list(self._text.encode(text, add_special_tokens=False).ids)
