"""`tiny`: Qwen2.5-VL's architecture at a small size, with a tokenizer made on the spot."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast, Qwen2_5_VLConfig, Qwen2VLImageProcessorPil

from rwm_lit.models.qwen import StillImageProcessor

TINY = "tiny"
E = lambda k, d: type(d)(os.environ.get(k, d))
PATCH = E("PATCH", 4)
MERGE = 8 // PATCH
CONTROL_TOKENS = (
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
)
CHAT_TEMPLATE = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{% for part in message.content %}{% if part.type == 'image' %}\
<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
# A word is a run of tags, a line end, or letters and digits with the punctuation before them.
WORD = r"(?:</?[a-z]+>)+|\n|[^\w<\n]*\w+|[^\w<\n]+|<"


def words_of(texts: Iterable[str]) -> list[str]:
    """The words that get a token of their own. Any other text is spelled in bytes."""
    splitter, roles = _splitter(), ["system", "user", "assistant"]
    return sorted(
        {word for text in [*roles, *texts] for word, _ in splitter.pre_tokenize_str(text)}
    )


def tiny_processor(words: Sequence[str]) -> StillImageProcessor:
    tokens = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *words])
    backend = Tokenizer(BPE({token: i for i, token in enumerate(tokens)}, [], ignore_merges=True))
    backend.pre_tokenizer, backend.decoder = _splitter(), decoders.ByteLevel()
    backend.add_special_tokens(list(CONTROL_TOKENS))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>")
    size = {"shortest_edge": 64, "longest_edge": 2048**2}
    images = Qwen2VLImageProcessorPil(
        patch_size=PATCH,
        temporal_patch_size=1,
        size=size,
        merge_size=MERGE,
        **(
            {"image_mean": [0.77, 0.87, 0.95], "image_std": [0.2, 0.2, 0.2]} if E("NORM", 0) else {}
        ),
    )
    return StillImageProcessor(images, tokenizer, CHAT_TEMPLATE)


def tiny_config(tokenizer: Any) -> Qwen2_5_VLConfig:
    token_id = tokenizer.convert_tokens_to_ids
    W = int(os.environ.get("W", 64))
    return Qwen2_5_VLConfig(
        text_config={
            "vocab_size": len(tokenizer),
            "hidden_size": W,
            "intermediate_size": int(os.environ.get("MLP", 128)),
            "num_hidden_layers": int(os.environ.get("L", 3)),
            "num_attention_heads": E("H", 4),
            "num_key_value_heads": int(os.environ.get("KV", 4)),
            "initializer_range": E("INIT", 0.1),
            "bos_token_id": None,
            "eos_token_id": tokenizer.eos_token_id,
            "pad_token_id": None,
            # Fast rotations that alternate between rows and columns tell a few cells apart.
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": float(os.environ.get("TH", 10)),
                "mrope_section": [0, 1, 1] * (W // 4 // E("H", 4)),
            },
        },
        vision_config={
            "spatial_merge_size": MERGE,
            "depth": E("VD", 1),
            "hidden_size": E("VW", 32),
            "intermediate_size": 2 * E("VW", 32),
            "num_heads": E("VH", 2),
            "out_hidden_size": W,
            "patch_size": PATCH,
            "temporal_patch_size": 1,
            "fullatt_block_indexes": [0],
            "initializer_range": E("INIT", 0.1),
        },
        image_token_id=token_id("<|image_pad|>"),
        video_token_id=token_id("<|video_pad|>"),
        vision_start_token_id=token_id("<|vision_start|>"),
        vision_end_token_id=token_id("<|vision_end|>"),
        tie_word_embeddings=False,
    )


def _splitter() -> Any:
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORD), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
