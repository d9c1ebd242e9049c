"""Show that a backbone which has just loaded really reads its text.

A missing tokenizer, or one that spells words in an unforeseen way, raises nothing by itself. It only makes
every prompt the same, and training then runs to its end at chance.
"""

import torch
from torch.nn.functional import normalize

from protosweep.backbones.base import Backbone
from protosweep.backbones.prompts import Prompts
from protosweep.errors import InputError

CONTEXT = "a photo of"
WORDS = ["red dog", "old car"]
# Unit features that are nearer than this differ by rounding alone.
ROUNDING = 1e-4


def prove_reads_text(backbone: Backbone) -> None:
    """Raises `InputError` with the cause. The backbone must be frozen, in fp32 and on the CPU."""
    ids = backbone.tokenize([f"{CONTEXT} {words}" for words in WORDS])
    if torch.equal(ids[0], ids[1]):
        raise InputError("its tokenizer gives different words the same tokens, so its vocabulary is missing or wrong")
    if int(ids.max()) >= backbone.token_embedding.num_embeddings:
        raise InputError("its tokenizer has more tokens than its text tower, so it belongs to another model")

    features = normalize(backbone.encode_tokens(ids), dim=-1)
    if not features.isfinite().all():
        raise InputError("its text features are not finite, so its weights are damaged")
    if (features[0] - features[1]).norm() < ROUNDING:
        raise InputError("its text tower gives different words the same features")

    # A soft prompt that holds a sentence's own embeddings must give that sentence's features.
    pieces = backbone.pieces(CONTEXT) + backbone.later_pieces(WORDS[0])
    table = backbone.token_embedding.weight[pieces].clone().requires_grad_()
    with torch.enable_grad():
        soft = normalize(Prompts(backbone, [tuple(range(len(pieces)))], chunk_tokens=4096)(table), dim=-1)[0]
        reached = soft.requires_grad and torch.autograd.grad(soft @ features[1], table)[0].any(dim=1).all()
    if not reached or (soft - features[0]).norm() > ROUNDING:
        raise InputError("soft prompt tokens do not reach its text tower as the words that they stand for")
