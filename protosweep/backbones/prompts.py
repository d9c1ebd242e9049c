"""Encode prompts whose tokens are rows of a table of vectors, learned or not."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from protosweep.backbones.base import PLACEHOLDER, Backbone
from protosweep.errors import InputError

ROW_TOKENS = 128
Prompt = tuple[int, ...]


class Prompts:
    """Prompts given as indices into a table, without start, end or pad tokens.

    With more than `chunk_tokens` tokens, the pass runs in chunks that are recomputed for the
    backward pass, so memory follows the chunk. `shared` packs a causal tower's common prefixes.
    """

    def __init__(self, backbone: Backbone, prompts: Sequence[Prompt], chunk_tokens: int, shared: bool = True) -> None:
        self.backbone = backbone
        self.chunks: list[_Packed] | list[_Padded]
        if backbone.causal and shared:
            rows = _pack(prompts)
            step = max(chunk_tokens // ROW_TOKENS, 1)
            self.chunks = [_Packed(backbone, rows[start : start + step]) for start in range(0, len(rows), step)]
        else:
            step = max(chunk_tokens // backbone.tokenize([""]).shape[1], 1)
            self.chunks = [_Padded(backbone, prompts[start : start + step]) for start in range(0, len(prompts), step)]

    def __call__(self, table: Tensor) -> Tensor:
        """[entry, width] -> [prompt, dim], unnormalised."""
        if len(self.chunks) > 1 and table.requires_grad and torch.is_grad_enabled():
            return torch.cat([checkpoint(chunk, table, use_reentrant=False) for chunk in self.chunks])
        return torch.cat([chunk(table) for chunk in self.chunks])


class _Padded:
    """The library's own pass over placeholder words, whose embeddings a hook replaces."""

    def __init__(self, backbone: Backbone, prompts: Sequence[Prompt]) -> None:
        self.backbone = backbone
        self.ids = backbone.tokenize([" ".join([PLACEHOLDER] * len(prompt)) for prompt in prompts])
        # A placeholder's id can depend on its place, so it is known by not being a start, end or pad token.
        soft = ~torch.isin(self.ids, backbone.tokenize([""]))
        entries = torch.zeros_like(self.ids)
        for row, prompt in enumerate(prompts):
            if (places := int(soft[row].sum())) != len(prompt):
                raise InputError(f"a prompt has {len(prompt)} soft tokens, and the text tower has places for {places}")
            entries[row, soft[row]] = torch.tensor(prompt, dtype=torch.long)
        self.ids, self.soft, self.entries = (part.to(backbone.device) for part in (self.ids, soft, entries))

    def __call__(self, table: Tensor) -> Tensor:
        vectors = functional.embedding(self.entries, table)
        hook = self.backbone.token_embedding.register_forward_hook(
            lambda _module, _ids, embedded: torch.where(self.soft[..., None], vectors, embedded)
        )
        try:
            return self.backbone.encode_tokens(self.ids)
        finally:
            hook.remove()


START, END = -2, -1


class _Row:
    """A prefix tree of prompts, laid out as one sequence in which a token sees only its ancestors."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}
        self.entries: list[int] = []
        self.depths: list[int] = []
        self.parents: list[int] = []
        self.ends: list[int] = []

    def add(self, prompt: Prompt) -> None:
        parent = -1
        for depth, entry in enumerate((START, *prompt, END)):
            node = self.nodes.setdefault((parent, entry), len(self.entries))
            if node == len(self.entries):
                self.entries.append(entry)
                self.depths.append(depth)
                self.parents.append(parent)
            parent = node
        self.ends.append(parent)


def _pack(prompts: Sequence[Prompt]) -> list[_Row]:
    rows = [_Row()]
    for prompt in prompts:
        if rows[-1].ends and len(rows[-1].entries) + len(prompt) + 1 > ROW_TOKENS:
            rows.append(_Row())
        rows[-1].add(prompt)
    return rows


class _Packed:
    def __init__(self, backbone: Backbone, rows: Sequence[_Row]) -> None:
        self.backbone = backbone
        empty = backbone.tokenize([""])[0]
        longest, places = max(max(row.depths) for row in rows) - 1, len(empty) - 2
        if longest > places:
            raise InputError(f"a prompt has {longest} soft tokens, and the text tower has places for {places}")
        length = -(-max(len(row.entries) for row in rows) // 8) * 8  # fused attention wants a multiple of 8
        entries, depths = np.zeros((2, len(rows), length), dtype=np.int64)
        parents = np.tile(np.arange(length), (len(rows), 1))
        for index, row in enumerate(rows):
            used = len(row.entries)
            entries[index, :used], depths[index, :used] = row.entries, row.depths
            parents[index, 1:used] = row.parents[1:]
        allowed = np.zeros((len(rows), length, length), dtype=bool)
        ancestors = np.tile(np.arange(length), (len(rows), 1))
        for _ in range(depths.max() + 1):
            np.put_along_axis(allowed, ancestors[..., None], True, axis=2)
            ancestors = np.take_along_axis(parents, ancestors, axis=1)
        ends = np.array([index * length + end for index, row in enumerate(rows) for end in row.ends])
        self.entries, self.depths, self.allowed, self.ends = (
            torch.from_numpy(part).to(backbone.device) for part in (entries - START, depths, allowed[:, None], ends)
        )
        self.frame = backbone.token_embedding(empty[:2].to(backbone.device))

    def __call__(self, table: Tensor) -> Tensor:
        vectors = functional.embedding(self.entries, torch.cat([self.frame, table]))
        return self.backbone.encode_packed(vectors, self.depths, self.allowed, self.ends)


@torch.no_grad()
def encode_texts(backbone: Backbone, texts: Sequence[str]) -> Tensor:
    """Unit features of plain texts: [text, dim]."""
    ids = backbone.tokenize(texts)
    if not backbone.causal:
        features = torch.cat([backbone.encode_tokens(part) for part in ids.split(32)])
    else:
        lengths = (ids == backbone.tokenize([""])[0, 1]).int().argmax(1).tolist()
        used, entries = ids.unique(return_inverse=True)
        prompts = [tuple(row[1:length]) for row, length in zip(entries.tolist(), lengths, strict=True)]
        features = Prompts(backbone, prompts, 16384)(backbone.token_embedding(used.to(backbone.device)))
    return functional.normalize(features.float(), dim=-1)
