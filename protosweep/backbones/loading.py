"""Load a backbone, and prove it."""

import functools
from typing import TYPE_CHECKING

from protosweep.backbones.source import Source
from protosweep.errors import InputError, first_line
from protosweep.system.environment import no_garbage_collection

if TYPE_CHECKING:
    from protosweep.backbones.base import Backbone


@functools.lru_cache(maxsize=1)
def load(source: Source, device: str = "cpu", half: bool = False, fingerprint: str = "") -> "Backbone":
    """The frozen model. A reused worker keeps it between trials, until `fingerprint` changes."""
    import torch

    from protosweep.backbones.proof import prove_reads_text

    try:
        with no_garbage_collection(), torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            backbone = _build(source).frozen()
            prove_reads_text(backbone)
    except Exception as error:  # ours, or whatever the libraries raise for a damaged or missing file
        where = source.architecture or source.path
        raise InputError(f"the backbone {where} cannot be used: {first_line(error)}") from None
    return backbone.placed(device, half)


def _build(source: Source) -> "Backbone":
    if source.library == "hf":
        from protosweep.backbones.huggingface import HuggingFaceBackbone

        return HuggingFaceBackbone(source)
    from protosweep.backbones.openclip import OpenClipBackbone

    return OpenClipBackbone(source)
