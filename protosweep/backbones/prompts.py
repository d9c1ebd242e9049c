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

    With `states`, prompts of one length give the last block's output in place of features: at the start token if
    there is one, each word and the end token, and then at padding. `read_states` finishes the pass.
    """

    def __init__(
        self,
        backbone: Backbone,
        prompts: Sequence[Prompt],
        chunk_tokens: int,
        shared: bool = True,
        states: bool = False,
    ) -> None:
        self.backbone = backbone
        self.chunks: list[_Packed] | list[_Padded]
        if states and not (backbone.causal or backbone.reads_last_position):
            raise InputError("this method needs a text tower that is read at its end token, or at its last position")
        if backbone.causal and shared:
            rows = _pack(prompts, states)
            step = max(chunk_tokens // ROW_TOKENS, 1)
            self.chunks = [_Packed(backbone, rows[at : at + step], states) for at in range(0, len(rows), step)]
        else:
            step = max(chunk_tokens // backbone.tokenize([""]).shape[1], 1)
            self.chunks = [_Padded(backbone, prompts[at : at + step], states) for at in range(0, len(prompts), step)]

    def __call__(self, table: Tensor) -> Tensor:
        """[entry, width] -> [prompt, dim], unnormalised. Or states [prompt, words + 3, width]."""
        if len(self.chunks) > 1 and table.requires_grad and torch.is_grad_enabled():
            return torch.cat([checkpoint(chunk, table, use_reentrant=False) for chunk in self.chunks])
        return torch.cat([chunk(table) for chunk in self.chunks])


def read_states(backbone: Backbone, states: Tensor) -> Tensor:
    """[prompt, position, width] -> [prompt, dim], unnormalised."""
    return backbone.read_text(states[:, -2 if backbone.causal else -1])


class _Padded:
    """The library's own pass over placeholder words, whose embeddings a hook replaces."""

    def __init__(self, backbone: Backbone, prompts: Sequence[Prompt], states: bool) -> None:
        self.backbone, self.kept = backbone, len(prompts[0]) + 3 if states else 0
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
        backbone, found = self.backbone, []
        with (
            backbone.token_embedding.register_forward_hook(
                lambda _module, _ids, embedded: torch.where(self.soft[..., None], vectors, embedded)
            ),
            backbone.text_norm().register_forward_pre_hook(lambda _module, inputs: found.append(inputs[0])),
        ):
            features = backbone.encode_tokens(self.ids)
        if not self.kept:
            return features
        last = self.kept - 1 if backbone.causal else -1
        return torch.cat([found[0][:, : self.kept - 1], found[0][:, last, None]], 1)


START, END, PAD = -3, -2, -1


class _Row:
    """A prefix tree of prompts, laid out as one sequence in which a token sees only its ancestors."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}
        self.entries: list[int] = []
        self.depths: list[int] = []
        self.parents: list[int] = []
        self.outputs: list[list[int]] = []  # for each prompt, the nodes whose states are wanted

    def add(self, prompt: Prompt, states: bool) -> None:
        path = [-1]
        for depth, entry in enumerate((START, *prompt, END, PAD) if states else (START, *prompt, END)):
            node = self.nodes.setdefault((path[-1], entry), len(self.entries))
            if node == len(self.entries):
                self.entries.append(entry)
                self.depths.append(depth)
                self.parents.append(path[-1])
            path.append(node)
        self.outputs.append(path[1:] if states else path[-1:])


def _pack(prompts: Sequence[Prompt], states: bool) -> list[_Row]:
    rows = [_Row()]
    for prompt in prompts:
        if rows[-1].outputs and len(rows[-1].entries) + len(prompt) + 1 + states > ROW_TOKENS:
            rows.append(_Row())
        rows[-1].add(prompt, states)
    return rows


class _Packed:
    def __init__(self, backbone: Backbone, rows: Sequence[_Row], states: bool) -> None:
        self.backbone, self.states = backbone, states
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
        wanted = np.concatenate([index * length + np.array(row.outputs) for index, row in enumerate(rows)])
        self.entries, self.depths, self.allowed, self.wanted = (
            torch.from_numpy(part).to(backbone.device) for part in (entries - START, depths, allowed[:, None], wanted)
        )
        self.frame = backbone.token_embedding(empty[:3].to(backbone.device))

    def __call__(self, table: Tensor) -> Tensor:
        vectors = functional.embedding(self.entries, torch.cat([self.frame, table]))
        states = self.backbone.packed_states(vectors, self.depths, self.allowed).flatten(0, 1)
        if self.states:
            return functional.embedding(self.wanted, states)
        return self.backbone.read_text(states[self.wanted[:, 0]])


@torch.no_grad()
def encode_texts(backbone: Backbone, texts: Sequence[str], unit: bool = True) -> Tensor:
    """Features of plain texts: [text, dim]."""
    ids = backbone.tokenize(texts)
    if not backbone.causal:
        features = torch.cat([backbone.encode_tokens(part) for part in ids.split(32)])
    else:
        lengths = (ids == backbone.tokenize([""])[0, 1]).int().argmax(1).tolist()
        used, entries = ids.unique(return_inverse=True)
        prompts = [tuple(row[1:length]) for row, length in zip(entries.tolist(), lengths, strict=True)]
        features = Prompts(backbone, prompts, 16384)(backbone.token_embedding(used.to(backbone.device)))
    return functional.normalize(features.float(), dim=-1) if unit else features.float()
