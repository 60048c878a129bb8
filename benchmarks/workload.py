"""The workload of stock_step.py, as a model folder and as episodes for the real `fit` loop."""

import json
import os
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import stock_step
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from rwm_lit.episode import Reply
from rwm_lit.models.tiny import CHAT_TEMPLATE
from rwm_lit.rollout.runner import EpisodeRunner, TaskContext
from rwm_lit.trace.parser import parse
from rwm_lit.trace.prompts import Prompts

END = "<|im_end|>"
# At the ids that stock_step.build gives them.
CONTROL_TOKENS = (
    "<|im_start|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
)
TURN_TOKENS = stock_step.PROMPT_TOKENS + 2  # beside the image's own


@dataclass(frozen=True)
class Workload:
    episodes: int = 128
    reply_tokens: tuple[int, int] = stock_step.REPLY_TOKENS
    ragged: bool = False  # episodes of one to four turns
    image_size: int = 224
    train_vision: bool = False

    def reply_lengths(self, size: str) -> list[list[int]]:
        """For each episode. By default these are the very lengths that stock_step.py draws."""
        rng = random.Random(0)
        for _ in range(stock_step.OPENING_TOKENS + stock_step.PROMPT_TOKENS):
            rng.randrange(8, stock_step.SIZES[size]["vocab"])
        turns = [
            [rng.randint(*self.reply_tokens) for _ in range(self.episodes)]
            for _ in range(stock_step.TURNS)
        ]
        episodes = [list(lengths) for lengths in zip(*turns, strict=True)]
        return [e[: rng.randint(1, len(e))] for e in episodes] if self.ragged else episodes


WORKLOADS = {
    "standard": Workload(),
    "ragged": Workload(ragged=True),
    "full-yaml": Workload(image_size=504, train_vision=True),
    "long-replies": Workload(reply_tokens=(64, 1024)),
}


# The 3B model's width with few layers, and the least that has its structure.
stock_step.SIZES["3b-shallow"] = stock_step.SIZES["3b"] | {"layers": 2, "vit": (2, 1280, 3420, 16)}
stock_step.SIZES["one-block"] = stock_step.SIZES["toy"] | {
    "mlp": 32,
    "layers": 1,
    "vit": (1, 32, 32, 2),
}


@contextmanager
def model_folder(size: str, device: str) -> Iterator[Path]:
    """With $BENCHMARK_MODELS, commands share the saved models in that folder."""
    with tempfile.TemporaryDirectory() as temporary:
        save_model(
            size, device, folder := Path(os.environ.get("BENCHMARK_MODELS", temporary), size)
        )
        yield folder


def save_model(size: str, device: str, folder: Path) -> None:
    """The baseline's own random model, with a tokenizer that has a word for every id."""
    if (folder / "chat_template.jinja").exists():  # the file that is written last
        return
    stock_step.build(size, device).save_pretrained(folder)
    words = range(len(CONTROL_TOKENS), stock_step.SIZES[size]["vocab"] - 1)
    vocabulary = [*CONTROL_TOKENS, *(f"w{i}" for i in words), END]
    ids = {word: i for i, word in enumerate(vocabulary)}
    backend = Tokenizer(models.WordLevel(ids, unk_token=vocabulary[len(CONTROL_TOKENS)]))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens([*CONTROL_TOKENS, END])
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    images = {"image_processor_type": "Qwen2VLImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)


@dataclass(frozen=True)
class FillerPrompts(Prompts):
    system_words: int = 0
    turn_words: tuple[int, int] = 0, 0  # on the first turn, and on later ones

    @property
    def system(self) -> str:
        return "word " * self.system_words

    def turn(self, index: int, briefing: str = "", start: str = "") -> str:
        return "word " * self.turn_words[index > 0]


def with_baseline_lengths(context: TaskContext, image_tokens: int) -> TaskContext:
    """Prompts that come to the baseline's token counts, the chat template's tokens included."""
    chat, prompts = context.chat, context.prompts
    first, later = (
        TURN_TOKENS + image_tokens - len(chat.turn("", reply, context.largest.images))
        for reply in (None, [chat.end_id])
    )
    opening = stock_step.OPENING_TOKENS - len(chat.prefix(""))
    filler = FillerPrompts(
        prompts.task, prompts.form, False, system_words=opening, turn_words=(first, later)
    )
    return replace(context, prompts=filler)


class ScriptedRunner(EpisodeRunner):
    """A real Sokoban runner whose replies have set lengths, and whose images are all distinct.

    The end marker has the vocabulary's last id, so the real sampler draws it exactly where its
    random number is the largest possible.
    """

    def __init__(self, context: TaskContext, rng: np.random.Generator, lengths: list[int]) -> None:
        super().__init__(context, rng, "train")
        self._lengths = lengths

    def start(self) -> None:
        super().start()
        self._mark_frame()
        self._observe()  # again, so that the observation has the marked frame's digest

    def uniforms(self, count: int) -> np.ndarray:
        numbers = 0.9 * super().uniforms(count)
        numbers[self._lengths[len(self.episode.turns)] - 1] = np.nextafter(1, 0)
        return numbers

    def answer(self, reply: Reply) -> None:
        """The first third of the sampled words is the belief that SCR reads."""
        prompts, words = self.prompts, reply.text.split()
        action = self.random_action(self.rng)
        texts = dict.fromkeys(prompts.form.fields, " ".join(words[: len(words) // 3]))
        text = prompts.form.render(texts | {"answer": self.task.actions.text(action)})
        self.act(action)
        self._mark_frame()
        self.over = len(self.episode.turns) + 1 == len(self._lengths)
        self.record(reply, parse(text, prompts.form, self.task.actions, False))

    def _mark_frame(self) -> None:
        top = self.frames[0][:4]
        top[:] = self.rng.integers(256, size=top.shape)
