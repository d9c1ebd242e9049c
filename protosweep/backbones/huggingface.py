"""transformers' CLIP, SigLIP and SigLIP2."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from protosweep.backbones.base import Backbone, Framing
from protosweep.backbones.source import Source
from protosweep.errors import InputError, listing
from protosweep.system.hub import NO_CODE_FROM_THE_HUB


class _OutputOnly(nn.Module):
    def __init__(self, attention: nn.Module) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(hidden_states=x)[0]


class HuggingFaceBackbone(Backbone):
    def __init__(self, source: Source) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.model, loading = transformers.AutoModel.from_pretrained(
            str(source.path), **NO_CODE_FROM_THE_HUB, dtype=torch.float32, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):
            raise InputError(f"its weights lack {listing(missing, 3)}, which would be left random")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            str(source.path), trust_remote_code=False, padding_side="right"
        )
        self.spelled = source.spelled
        processor = transformers.AutoImageProcessor.from_pretrained(str(source.path), trust_remote_code=False)
        self.causal = self.model.config.model_type == "clip"
        self.reads_last_position = not self.causal
        self.framing = Framing(
            side=self.model.config.vision_config.image_size,
            short_side=processor.size.get("shortest_edge"),
            resample=int(processor.resample),
            mean=tuple(processor.image_mean),
            std=tuple(processor.image_std),
            round_crop=False,
        )
        self.logit_scale = float(self.model.logit_scale.detach().exp())
        self.token_embedding = self.model.text_model.embeddings.token_embedding

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        # SigLIP pools its last position, so it needs every pad token and no attention mask.
        length = self.model.config.text_config.max_position_embeddings
        encoded = self.tokenizer(
            list(map(self.spelled, texts)), padding="max_length", max_length=length, truncation=True
        )
        return torch.tensor(encoded["input_ids"])

    def pieces(self, text: str) -> list[int]:
        return self.tokenizer(self.spelled(text), add_special_tokens=False)["input_ids"]

    def encode_tokens(self, ids: Tensor) -> Tensor:
        return self.model.get_text_features(input_ids=ids.to(self.device)).pooler_output

    def packed_states(self, vectors: Tensor, positions: Tensor, allowed: Tensor) -> Tensor:
        tower = self.model.text_model
        x = vectors + tower.embeddings.position_embedding(positions)
        return tower.encoder(inputs_embeds=x, attention_mask=allowed).last_hidden_state

    def text_norm(self) -> nn.Module:
        return self.model.text_model.final_layer_norm

    def read_text(self, states: Tensor) -> Tensor:
        projection = self.model.text_projection if self.causal else self.model.text_model.head
        return projection(self.text_norm()(states))

    def encode_normalised(self, images: Tensor) -> Tensor:
        return self.model.get_image_features(pixel_values=images).pooler_output

    def image_blocks(self) -> Any:
        return self.model.vision_model.encoder.layers

    def block_parts(self, block: Any) -> tuple[nn.Module, nn.Module, nn.Module, nn.Module]:
        return block.layer_norm1, _OutputOnly(block.self_attn), block.layer_norm2, block.mlp
