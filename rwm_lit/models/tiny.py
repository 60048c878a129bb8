"""`tiny`: Qwen2.5-VL's architecture at a small size, with a processor made on the spot."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from transformers import (
    PreTrainedTokenizerFast,
    Qwen2_5_VLConfig,
    Qwen2_5_VLProcessor,
    Qwen2VLImageProcessorPil,
)

from rwm_lit.episode import Frame
from rwm_lit.models.processors import for_still_images

PATCH, WIDTH = 8, 64
CONTROL_TOKENS = (
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
)
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% for part in message.content %}{% if part.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# A phrase is a run of tags, a line end, or the words up to the next punctuation.
PHRASE = r"(?:</?[a-z]+>)+|\n|[^\w<\n]*\w[\w ]*|[^\w<\n]+|<"

COORDINATE = re.compile(r"\S*\(-?\d+|,.-?(\d\d+|[06-9])")


class ProcessorState(TypedDict):
    """`tiny`'s vocabulary and colour statistics. Checkpoints hold them with the weights."""

    phrases: list[str]  # each gets a token of its own; any other text is spelled in bytes
    image_mean: list[float]
    image_std: list[float]


class Samples(NamedTuple):
    """What a run will read and see."""

    texts: list[str]
    frames: list[Frame]
    moves: list[str]
    words: list[str]  # of an environment's own text


def token_patterns(moves: Iterable[str], words: Collection[str] = ()) -> list[str]:
    """Patterns that split text into tokens. Action names go first, so each is always one token.

    The same goes for the words of an environment's own text, and then for each digit.
    """
    names = sorted({*moves, *words}, key=lambda name: (-len(name), name))
    named = [rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)"] if names else []
    return [*named, *[r"\d"] * bool(words), PHRASE]


def fit_processor_state(samples: Samples, patterns: Sequence[str]) -> ProcessorState:
    splitter, roles = _splitter(patterns), ["system", "user", "assistant"]
    frames = samples.frames or [np.zeros((1, 1, 3), np.uint8)]
    phrases = {p for text in {*roles, *samples.texts} for p, _ in splitter.pre_tokenize_str(text)}
    # A coordinate is spelled, so that one that was never seen is no stranger than the others.
    phrases = {phrase for phrase in phrases if not COORDINATE.fullmatch(phrase)}
    colours = np.concatenate([frame[::3, ::3].reshape(-1, 3) for frame in frames]) / 255
    # The median is the background, which then reads as zero and lets objects stand out.
    return ProcessorState(
        phrases=sorted(phrases),
        image_mean=np.median(colours, axis=0).round(2).tolist(),
        image_std=colours.std(axis=0).clip(min=0.2).round(2).tolist(),
    )


def tiny_processor(state: ProcessorState, patterns: Sequence[str]) -> Any:
    tokens = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *state["phrases"]])
    backend = Tokenizer(BPE({token: i for i, token in enumerate(tokens)}, [], ignore_merges=True))
    backend.pre_tokenizer, backend.decoder = _splitter(patterns), decoders.ByteLevel()
    backend.add_special_tokens(list(CONTROL_TOKENS))
    images = Qwen2VLImageProcessorPil(
        patch_size=PATCH,
        temporal_patch_size=1,
        merge_size=1,
        size={"shortest_edge": PATCH**2, "longest_edge": 2048**2},
        image_mean=state["image_mean"],
        image_std=state["image_std"],
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>")
    return for_still_images(Qwen2_5_VLProcessor)(images, tokenizer, chat_template=CHAT_TEMPLATE)


def tiny_config(tokenizer: Any) -> Qwen2_5_VLConfig:
    token_id = tokenizer.convert_tokens_to_ids
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "initializer_range": 0.1}
    vision_depth = 4  # its attention runs both ways, so this is where cells meet the player
    return Qwen2_5_VLConfig(
        text_config={
            **sizes,
            "vocab_size": len(tokenizer),
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "num_key_value_heads": 4,
            "bos_token_id": None,
            "eos_token_id": tokenizer.eos_token_id,
            "pad_token_id": None,
            # The stock rotations are too slow to tell a few cells apart. These alternate between
            # rows and columns, and the slowest still shows which image is the latest.
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 100.0,
                "mrope_section": [0, 1, 1] * 4,
            },
        },
        vision_config={
            **sizes,
            "depth": vision_depth,
            "num_heads": 4,
            "out_hidden_size": WIDTH,
            "patch_size": PATCH,
            "temporal_patch_size": 1,
            "spatial_merge_size": 1,
            "fullatt_block_indexes": list(range(vision_depth)),
        },
        image_token_id=token_id("<|image_pad|>"),
        video_token_id=token_id("<|video_pad|>"),
        vision_start_token_id=token_id("<|vision_start|>"),
        vision_end_token_id=token_id("<|vision_end|>"),
        tie_word_embeddings=False,
    )


def _splitter(patterns: Sequence[str]) -> Any:
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([*cuts, as_bytes])
