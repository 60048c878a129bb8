"""Small random models of each family, from transformers' classes, saved as published ones are."""

import json

import torch
import transformers
from helpers import reply
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from rwm_lit.models.processors import for_still_images
from rwm_lit.models.tiny import CHAT_TEMPLATE, CONTROL_TOKENS


def _tokenizer(control_tokens, **names):
    """A byte-level BPE with real merges, so that one text has several spellings."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator(
        [reply(), "user\n\n\n", "a\n\n" * 9, "You are the figure. Turn Up Down Left Right"], trainer
    )
    backend.add_special_tokens(list(control_tokens))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


TEXT_SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "attention_dropout": 0.5,
    "max_position_embeddings": 8192,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


VIT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
    "initializer_range": 0.2,
}
ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
QWEN_3_VISION = {"out_hidden_size": 64, "num_position_embeddings": 36, "intermediate_size": 48}
# It opens each reply with <think>, and strips the thoughts of earlier ones.
THINKING = CHAT_TEMPLATE.replace(
    "{{ part.text }}",
    "{{ part.text.split('</think>')[-1] if message.role == 'assistant' else part.text }}",
).replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}")


def _save_qwen(folder, kind, text, vision, patch=14, least=3136, template=CHAT_TEMPLATE):
    """Like the published models and unlike `tiny`: merged patches, and unused ids."""
    torch.manual_seed(1)
    tokenizer = _tokenizer(CONTROL_TOKENS)
    token_id = tokenizer.convert_tokens_to_ids
    sizes = {"depth": 2, "hidden_size": 32, "num_heads": 2, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(
        kind,
        text_config={**TEXT_SIZES, "vocab_size": len(tokenizer) + 40, "rope_parameters": dict(ROPE)}
        | text,
        vision_config=sizes | vision,
        image_token_id=token_id("<|image_pad|>"),
        video_token_id=token_id("<|video_pad|>"),
        vision_start_token_id=token_id("<|vision_start|>"),
        vision_end_token_id=token_id("<|vision_end|>"),
        tie_word_embeddings=True,
    )
    _save_model(folder, config)
    tokenizer.save_pretrained(folder)
    images = {
        "min_pixels": least,
        "max_pixels": 12845056,
        "patch_size": patch,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_processor_type": "Qwen2VLImageProcessor",
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    return folder


def _save_model(folder, config):
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, weight in model.named_parameters():  # some start as zeros, which would hide faults
        if "mm_input_projection" in name or "proj.bias" in name:
            weight.data.normal_(std=0.2)
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=1.5)
    model.save_pretrained(folder)


def qwen(folder, **text):
    """Qwen2.5-VL, with uneven windows."""
    windows = {"window_size": 84, "fullatt_block_indexes": [1]}
    vision = {"intermediate_size": 48, "out_hidden_size": 64, **windows}
    return _save_qwen(folder, "qwen2_5_vl", text, vision)


def qwen2(folder):
    return _save_qwen(folder, "qwen2_vl", {}, {"embed_dim": 32, "hidden_size": 64})


def qwen3(folder, template=CHAT_TEMPLATE):
    vision = QWEN_3_VISION | {"deepstack_visual_indexes": [0, 1]}
    return _save_qwen(folder, "qwen3_vl", {"head_dim": 16}, vision, 16, 65536, template)


def qwen4(folder):
    """Linear and sparse attention, under a thinking model's template."""
    text = {
        "head_dim": 16,
        "layer_types": ["linear_attention", "indexed_attention"],
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "indexer_head_dim"), 16),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads", "indexer_n_heads"), 2),
        "hc_count": 2,
        "hc_lowrank": 8,
        "rope_parameters": ROPE | {"partial_rotary_factor": 1.0},
    }
    return _save_qwen(folder, "qwen4", text, QWEN_3_VISION, 16, template=THINKING)


def gemma3(folder):
    """A window shorter than a turn. The first turn holds the system prompt; text is trimmed."""
    torch.manual_seed(3)
    names = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<soft>",
    }
    controls = "<bos>", "<start_of_turn>", "<end_of_turn>", *names.values()
    tokenizer = _tokenizer(controls, extra_special_tokens=names, bos_token="<bos>")
    template = (
        "<bos>{% for m in messages[1:] %}<start_of_turn>"
        "{{ 'user' if m.role == 'user' else 'model' }}\n"
        "{{ messages[0].content[0].text + '\\n\\n' if loop.first }}{% for part in m.content %}"
        "{{ part.text | trim if part.type == 'text' else '<start_of_image>' }}{% endfor %}"
        "<end_of_turn>\n{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
    )
    text = {"vocab_size": len(tokenizer), "head_dim": 16, "sliding_window": 24}
    config = transformers.Gemma3Config(
        text_config=TEXT_SIZES | text | {"layer_types": ["sliding_attention", "full_attention"]},
        vision_config=VIT | {"vision_use_head": False},
        mm_tokens_per_image=4,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )
    _save_model(folder, config)
    images = transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    transformers.Gemma3Processor(images, tokenizer, template, 4).save_pretrained(folder)
    return folder


def internvl(folder):
    """It cuts a picture into tiles."""
    torch.manual_seed(4)
    names = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
        "video_token": "<video>",
    }
    tokenizer = _tokenizer([*CONTROL_TOKENS[:2], *names.values()], extra_special_tokens=names)
    config = transformers.InternVLConfig(
        text_config={**TEXT_SIZES, "model_type": "qwen2", "vocab_size": len(tokenizer)},
        vision_config=VIT,
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    _save_model(folder, config)
    template = CHAT_TEMPLATE.replace(
        "<|vision_start|><|image_pad|><|vision_end|>", "<IMG_CONTEXT>\n"
    )
    images = transformers.GotOcr2ImageProcessorPil(size={"height": 32, "width": 32}, max_patches=4)
    processor = for_still_images(transformers.InternVLProcessor)
    processor(images, tokenizer, image_seq_length=4, chat_template=template).save_pretrained(folder)
    return folder


def llava_onevision(folder):
    """Its template spaces an earlier reply otherwise than a new one."""
    torch.manual_seed(5)
    tokenizer, grids = _tokenizer([*CONTROL_TOKENS[:2], "<image>", "<video>"]), [[32, 32], [32, 64]]
    config = transformers.LlavaOnevisionConfig(
        text_config={**TEXT_SIZES, "model_type": "qwen2", "vocab_size": len(tokenizer)},
        vision_config=VIT | {"model_type": "siglip_vision_model", "vision_use_head": False},
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        video_token_index=tokenizer.convert_tokens_to_ids("<video>"),
        image_grid_pinpoints=grids,
    )
    _save_model(folder, config)
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }} {% for part in m.content %}"
        "{{ '\\n' + part.text if part.type == 'text' else '<image>' }}{% endfor %}<|im_end|>"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    images = transformers.LlavaOnevisionImageProcessorPil(
        size={"height": 32, "width": 32}, image_grid_pinpoints=grids
    )
    options = {"num_image_tokens": 16, "vision_feature_select_strategy": "full"}
    processor = for_still_images(transformers.LlavaOnevisionProcessor)
    processor(images, tokenizer, chat_template=template, **options).save_pretrained(folder)
    return folder


def smolvlm(folder):
    """Its template, like SmolVLM's, puts a space between the generation prompt and the reply."""
    torch.manual_seed(2)
    names = "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"
    tokenizer = _tokenizer(names)
    template = (
        "{% for m in messages %}{{ m.role }}: {% for part in m.content %}"
        "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>\n"
        "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )
    config = transformers.Idefics3Config(
        text_config={**TEXT_SIZES, "model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config={
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": 128,
            "patch_size": 8,
        },
        scale_factor=2,
        pad_token_id=None,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
    )
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    images = transformers.Idefics3ImageProcessorPil()
    transformers.Idefics3Processor(images, tokenizer, chat_template=template).save_pretrained(
        folder
    )
    return folder
