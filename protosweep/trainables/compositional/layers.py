"""The transformer parts that several methods are built from."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, scaled_dot_product_attention


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


def mlp(width: int, inner_dropout: float = 0.0, outer_dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, 4 * width),
        QuickGELU(),
        nn.Dropout(inner_dropout),
        nn.Linear(4 * width, width),
        nn.Dropout(outer_dropout),
    )


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, dropout: float = 0.0) -> Tensor:
    """Each is [batch, token, width], or one source serves the batch. The heads must divide the width, or are fewer."""
    keys, values = (part.expand(len(queries), -1, -1) for part in (keys, values))
    heads = math.gcd(heads, queries.shape[-1])
    queries, keys, values = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (queries, keys, values))
    return scaled_dot_product_attention(queries, keys, values, dropout_p=dropout).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0.0, bias: bool = True) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value = (nn.Linear(width, width, bias) for _ in range(3))
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return self.out(attend(self.query(x), self.key(source), self.value(source), self.heads, dropout))


class Block(nn.Module):
    """Pre-norm attention and an MLP, each with a residual. A `cross` block attends to a source of its own."""

    def __init__(self, width: int, heads: int, feed: nn.Module, dropout: float = 0.0, cross: bool = False) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.source_norm = nn.LayerNorm(width) if cross else None
        self.attention, self.feed = Attention(width, heads, dropout), feed

    def forward(self, x: Tensor, source: Tensor | None = None) -> Tensor:
        normed = self.first_norm(x)
        x = x + self.attention(normed, self.source_norm(source) if self.source_norm else normed)
        return x + self.feed(self.second_norm(x))


class GroupMeans:
    """The mean of the rows in each group, from rows that may come in parts. An empty group's is 0."""

    def __init__(self, groups: int) -> None:
        self.groups = groups
        self.sums: Tensor | float = 0.0
        self.counts: Tensor | float = 0.0

    def add(self, rows: Tensor, group: Tensor) -> "GroupMeans":
        members = one_hot(group, self.groups).T.to(rows.dtype)  # a product sums in a fixed order, on a GPU too
        self.sums = self.sums + torch.tensordot(members, rows, 1)
        self.counts = self.counts + members.sum(1).view(-1, *[1] * (rows.dim() - 1))
        return self

    def means(self) -> Tensor:
        return self.sums / torch.as_tensor(self.counts).clamp(min=1)
