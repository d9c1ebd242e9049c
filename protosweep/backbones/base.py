"""The interface that every backbone offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.v2 import functional as vision

PLACEHOLDER = "the"  # one piece in every vocabulary: SigLIP spells "a" with two


@dataclass(frozen=True)
class Framing:
    """How a model wants its pictures: `short_side` and a centre crop, or squashed when that is None."""

    side: int
    short_side: int | None
    resample: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    round_crop: bool = True

    def pixels(self, image: Image.Image) -> np.ndarray:
        """uint8 [3, side, side]."""
        if self.short_side is None:
            image = image.resize((self.side, self.side), self.resample)
        else:
            image = vision.resize(image, [self.short_side], self.resample)
            snap = round if self.round_crop else int
            left, top = (snap((length - self.side) / 2) for length in image.size)
            image = image.crop((left, top, left + self.side, top + self.side))
        return np.asarray(image).transpose(2, 0, 1)


class Backbone(nn.Module, ABC):
    """A frozen image tower and text tower. Features come back unnormalised."""

    model: Any
    framing: Framing
    logit_scale: float
    token_embedding: nn.Embedding
    causal: bool
    reads_last_position: bool
    mean: Tensor
    std: Tensor

    @abstractmethod
    def tokenize(self, texts: Sequence[str]) -> Tensor:
        """[text, context length] ids, padded as the model was trained."""

    @abstractmethod
    def pieces(self, text: str) -> list[int]:
        """The ids of the word pieces alone, for text at the start of a prompt."""

    def later_pieces(self, text: str) -> list[int]:
        """The same for text that follows a space. SigLIP2 spells such a word with other pieces."""
        return self.pieces(f"{PLACEHOLDER} {text}".strip())[len(self.pieces(PLACEHOLDER)) :]

    @abstractmethod
    def encode_tokens(self, ids: Tensor) -> Tensor:
        """The library's own text pass: [text, context length] -> [text, dim]."""

    @abstractmethod
    def packed_states(self, vectors: Tensor, positions: Tensor, allowed: Tensor) -> Tensor:
        """A causal tower's blocks over rows that hold many prompts.

        vectors [row, token, width], positions [row, token], allowed bool [row, 1, token, token] -> like vectors.
        """

    @abstractmethod
    def text_norm(self) -> nn.Module:
        """The norm that follows the text tower's last block."""

    @abstractmethod
    def read_text(self, states: Tensor) -> Tensor:
        """That norm and the projection: [prompt, width] -> [prompt, dim]."""

    @abstractmethod
    def encode_normalised(self, images: Tensor) -> Tensor:
        """[image, 3, side, side] -> [image, dim]."""

    @abstractmethod
    def image_blocks(self) -> Any:
        """The container of the image tower's transformer blocks."""

    @abstractmethod
    def block_parts(self, block: Any) -> tuple[nn.Module, nn.Module, nn.Module, nn.Module]:
        """A block's first norm, attention, second norm and MLP."""

    def encode_pixels(self, pixels: Tensor) -> Tensor:
        """[image, 3, side, side], valued 0 to 255 -> [image, dim]."""
        return self.encode_normalised((pixels.to(self.device).float() - self.mean) / self.std)

    def patch_tokens(self, pixels: Tensor) -> Tensor:
        """[image, 3, side, side] -> [image, token, width]: what the image tower's last block gives."""
        found = []
        hook = self.image_blocks()[-1].register_forward_hook(lambda _block, _inputs, tokens: found.append(tokens))
        try:
            self.encode_pixels(pixels)
        finally:
            hook.remove()
        return found[0]

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def frozen(self) -> Self:
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(getattr(self.framing, name)).view(3, 1, 1))
        return self.eval().requires_grad_(False)

    def placed(self, device: str, half: bool) -> Self:
        if half:
            # Autocast would cast frozen weights again at every step. Norms and embeddings stay in fp32.
            for name, parameter in self.named_parameters():
                owner = self.get_submodule(name.rpartition(".")[0])
                if isinstance(owner, nn.Linear | nn.Conv2d) or "in_proj" in name:
                    parameter.data = parameter.data.bfloat16()
        return self.to(device)
