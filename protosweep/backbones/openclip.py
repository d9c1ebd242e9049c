"""open_clip's models."""

import logging
from collections.abc import Sequence
from typing import Any

import open_clip
from PIL import Image
from torch import Tensor, nn

from protosweep.backbones.base import Backbone, Framing
from protosweep.backbones.source import Source
from protosweep.errors import InputError


class OpenClipBackbone(Backbone):
    def __init__(self, source: Source) -> None:
        super().__init__()
        logging.getLogger("open_clip").setLevel(logging.ERROR)
        name = source.architecture or f"local-dir:{source.path}"
        checkpoint = str(source.path) if source.architecture and source.path else None
        release = open_clip.get_pretrained_cfg(name, source.tag) if source.tag else {}
        preprocess = {key: release[key] for key in ("mean", "std", "interpolation", "resize_mode") if key in release}
        self.model = open_clip.create_model(name, checkpoint, force_preprocess_cfg=preprocess)
        self.tokenizer = open_clip.get_tokenizer(name)
        config = open_clip.get_model_preprocess_cfg(self.model)
        side = config["size"] if isinstance(config["size"], int) else config["size"][0]
        self.framing = Framing(
            side=side,
            short_side=None if config["resize_mode"] == "squash" else side,
            resample=Image.Resampling.BILINEAR if config["interpolation"] == "bilinear" else Image.Resampling.BICUBIC,
            mean=tuple(config["mean"]),
            std=tuple(config["std"]),
        )
        self.logit_scale = float(self.model.logit_scale.detach().exp())
        tower = self._text_tower()
        if not hasattr(tower, "token_embedding") or config["resize_mode"] == "longest":
            raise InputError("only models with open_clip's own text tower, and no padding of images, are supported")
        self.token_embedding = tower.token_embedding
        pooling = getattr(tower, "text_pool_type", None) or tower.pool_type
        is_plain = getattr(tower, "cls_emb", None) is None
        self.causal = is_plain and tower.attn_mask is not None and pooling == "argmax"
        self.reads_last_position = is_plain and pooling == "last"

    def _text_tower(self) -> Any:
        return getattr(self.model, "text", self.model)

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        return self.tokenizer(list(texts))

    def pieces(self, text: str) -> list[int]:
        if isinstance(self.tokenizer, open_clip.SimpleTokenizer):
            return self.tokenizer.encode(text)
        return self.tokenizer.tokenizer(self.tokenizer.clean_fn(text), add_special_tokens=False)["input_ids"]

    def encode_tokens(self, ids: Tensor) -> Tensor:
        return self.model.encode_text(ids.to(self.device))

    def packed_states(self, vectors: Tensor, positions: Tensor, allowed: Tensor) -> Tensor:
        tower = self._text_tower()
        return tower.transformer(vectors + tower.positional_embedding[positions], attn_mask=allowed)

    def text_norm(self) -> nn.Module:
        return self._text_tower().ln_final

    def read_text(self, states: Tensor) -> Tensor:
        x, projection = self.text_norm()(states), self._text_tower().text_projection
        if projection is None:
            return x
        return projection(x) if isinstance(projection, nn.Linear) else x @ projection

    def encode_normalised(self, images: Tensor) -> Tensor:
        return self.model.encode_image(images)

    def image_blocks(self) -> Any:
        visual = self.model.visual
        if hasattr(visual, "transformer"):
            return visual.transformer.resblocks
        blocks: Any = getattr(getattr(visual, "trunk", None), "blocks", None)
        if blocks is None or not hasattr(blocks[0], "ls1"):
            raise InputError(
                "adapters and image tokens need a plain vision transformer. With this backbone, "
                "use 'tuning: heads', or a method that leaves the image tower alone"
            )
        return blocks

    def block_parts(self, block: Any) -> tuple[nn.Module, nn.Module, nn.Module, nn.Module]:
        if hasattr(block, "norm1"):  # a timm tower
            return block.norm1, nn.Sequential(block.attn, block.ls1), block.norm2, nn.Sequential(block.mlp, block.ls2)
        attention = nn.Sequential(block.attn, getattr(block, "ln_attn", nn.Identity()), block.ls_1)
        return block.ln_1, attention, block.ln_2, nn.Sequential(block.mlp, block.ls_2)
