"""Tiny models, saved so that they load through each library's real loader."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
LLM_WORDS = ["worn", "pale", "rough", "narrow", "woven", "soft", "ridged", "matte", "rim"]


def open_clip_model(folder: Path, **changes: Any) -> str:
    import open_clip

    config = {
        "embed_dim": 32,
        "vision_cfg": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
        "text_cfg": {"context_length": 32, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
    } | changes
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return f"open_clip:{folder}"


def open_clip_timm(folder: Path) -> str:
    """A timm image tower and a bidirectional text tower, as open_clip's SigLIP has."""
    vision = {"timm_model_name": "test_vit", "image_size": 160, "timm_pool": "avg", "timm_proj": "linear"}
    text = {
        "context_length": 24,
        "vocab_size": 49408,
        "width": 32,
        "heads": 2,
        "layers": 2,
        "no_causal_mask": True,
        "pool_type": "last",
    }
    return open_clip_model(folder, custom_text=True, vision_cfg=vision, text_cfg=text)


def _tokenizer() -> Any:
    import open_clip
    import transformers

    simple = open_clip.SimpleTokenizer()
    names = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    vocabulary = {names.get(token, token): number for token, number in simple.encoder.items()}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=list(simple.bpe_ranks))


def _saved(folder: Path, model: Any, processor: Any) -> str:
    for part in (model, processor, _tokenizer()):
        part.save_pretrained(folder)
    return f"hf:{folder}"


def hf_clip(folder: Path) -> str:
    import transformers

    torch.manual_seed(0)
    config = transformers.CLIPConfig(
        text_config=TOWER | {"max_position_embeddings": 32}, vision_config=VISION, projection_dim=24
    )
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return _saved(folder, transformers.CLIPModel(config), processor)


def hf_siglip(folder: Path) -> str:
    import transformers

    torch.manual_seed(0)
    text = TOWER | {"max_position_embeddings": 24, "vocab_size": 49408}
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=VISION))
    model.logit_scale.data.fill_(2.3)
    folder.mkdir()
    return _saved(folder, model, transformers.SiglipImageProcessor(size={"height": 32, "width": 32}))


def llm(folder: Path) -> str:
    """A chat model that counts through `LLM_WORDS` to a full stop, and strays more as the temperature rises.

    Each word's successor leads by so much that, at a low temperature, any device and precision give the same text.
    """
    import tokenizers
    import transformers

    vocabulary = ["<unk>", *LLM_WORDS, ".", "<end>"]
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(vocabulary)}, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, unk_token="<unk>", eos_token="<end>")
    tokenizer.chat_template = "{{ messages[0]['content'] }} : "
    torch.manual_seed(0)
    width = 128
    config = transformers.LlamaConfig(
        **TOWER | {"hidden_size": width},
        vocab_size=len(vocabulary),
        bos_token_id=None,
        eos_token_id=len(vocabulary) - 1,
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    embeddings = model.model.embed_tokens.weight.normal_()
    model.lm_head.weight.copy_(embeddings.roll(1, 0) * 5 / width)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return str(folder)


BUILDERS: dict[str, Callable[[Path], str]] = {
    "open_clip": open_clip_model,
    "open_clip_timm": open_clip_timm,
    "hf_clip": hf_clip,
    "hf_siglip": hf_siglip,
}
