"""GIPCOL: a network over the graph of attributes, objects and pairs gives each word's token."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, normalize, one_hot
from torch.utils.checkpoint import checkpoint

from protosweep.backbones.encoder import Encoder
from protosweep.data.dataset import SPLITS
from protosweep.numerics.streaming import feasibility
from protosweep.trainables.compositional import learner
from protosweep.trainables.compositional.inputs import CompositionalInputs
from protosweep.trainables.compositional.model import BlockScorer, Paths, copy_rows
from protosweep.trainables.compositional.soft_prompts import PromptModel
from protosweep.trainables.compositional.trainer import TrainedMethod
from protosweep.trainables.compositional.tuned_settings import TunedSettings
from protosweep.trainables.core.settings import COST, OWN

NODES_AT_ONCE = 4096
NO_NODE = -1.0


class GIPCOLSettings(TunedSettings):
    DEFAULTS: ClassVar[dict[str, Any]] = {"lr": 5e-5, "weight_decay": 1e-5, "epochs": 10, "token_dropout": 0.0}

    graph: Annotated[Literal["listed", "seen", "open"], COST] = Field(
        "listed", description="The pairs that are nodes: those of all three splits, those of training, or every pair."
    )
    hidden: int = Field(4096, ge=1, description="The width of the graph network's hidden layer.")
    dropout: Annotated[float, OWN] = Field(0.5, ge=0, lt=1, description="Dropout in the method's own layers.")
    graph_decay: float = Field(5e-5, ge=0, description="The graph network's weight decay.")


class GraphNetwork(nn.Module):
    """Two graph convolutions, of which only the primitives' rows are wanted.

    `links` [attribute, object] is NO_NODE, or the weight with which the two hear each other and their pair hears them.
    A node hears itself with weight 1, and so does a primitive its pairs.
    """

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second, self.dropout = nn.Linear(width, hidden), nn.Linear(hidden, width), dropout

    def _dropped(self, rows: Tensor) -> Tensor:
        return dropout(rows, self.dropout, self.training)

    def _from_pairs(self, words: Tensor, dropped: Tensor, ends: Tensor, weights: Tensor) -> Tensor:
        """The inputs and hidden rows of some pair nodes, side by side, summed for each primitive."""
        own = self._dropped(embedding(ends, words).mean(1))
        heard = (own + weights * embedding(ends, dropped).sum(1)) / (1 + 2 * weights)
        members = one_hot(ends, len(words)).sum(1).T.to(words.dtype)
        return members @ torch.cat([own, self._dropped(self.first(heard).relu())], 1)

    def forward(self, words: Tensor, links: Tensor, nodes: Tensor) -> Tensor:
        """words [primitive, width], attributes first; nodes [pair, 2], the places in `links` that have one."""
        attrs, dropped, weights = len(links), self._dropped(words), links.clamp(min=0)
        ends = torch.stack([nodes[:, 0], nodes[:, 1] + attrs], 1)
        sums = words.new_zeros(len(words), self.first.in_features + self.first.out_features)
        # The open graph's hidden rows can take gigabytes, so they are made in parts, and again for the backward pass.
        for part, own in zip(ends.split(NODES_AT_ONCE), links[*nodes.T].split(NODES_AT_ONCE), strict=True):
            sums = sums + checkpoint(self._from_pairs, words, dropped, part, own[:, None], use_reentrant=False)
        pair_inputs, pair_hidden = sums.split([self.first.in_features, self.first.out_features], 1)
        incoming = weights + (links != NO_NODE)
        total = 1 + torch.cat([incoming.sum(1), incoming.sum(0)])[:, None]

        def heard(rows: Tensor, from_pairs: Tensor) -> Tensor:
            return (rows + torch.cat([weights @ rows[attrs:], weights.T @ rows[:attrs]]) + from_pairs) / total

        hidden = self._dropped(self.first(heard(dropped, pair_inputs)).relu())
        return self.second(heard(hidden, pair_hidden))


class GIPCOLModel(PromptModel):
    links: Tensor
    nodes: Tensor

    def __init__(self, settings: GIPCOLSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.attr_tokens.requires_grad = self.obj_tokens.requires_grad = False
        self.network = GraphNetwork(self.contexts.shape[2], settings.hidden, settings.dropout)
        self.register_buffer("links", torch.full((len(attrs), len(objs)), NO_NODE))
        self.register_buffer("nodes", torch.zeros(0, 2, dtype=torch.long), persistent=False)

    def link(self, links: Tensor) -> None:
        self.links.copy_(links)
        self.nodes = (self.links != NO_NODE).nonzero()

    def word_vectors(self) -> Tensor:
        return self.network(super().word_vectors(), self.links, self.nodes)

    def block_scorer(self, image: Paths) -> BlockScorer:
        words = self.word_vectors()
        return lambda pairs: self.scale * image.pair @ normalize(self.tower_pass(pairs)(words), dim=-1).T

    def adopt(self, state: dict[str, Tensor], attrs: list[str], objs: list[str]) -> None:
        """The graph stays the one that was trained on. A new word is a node that hears only itself."""
        learned = state["links"].cpu()
        by_attr, links = torch.full((len(self.attrs), len(objs)), NO_NODE), torch.full(self.links.shape, NO_NODE)
        copy_rows(learned, attrs, by_attr, self.attrs)
        copy_rows(by_attr.T, objs, links.T, self.objs)
        super().adopt(state | {"links": links}, attrs, objs)
        self.link(links)


class GIPCOLLearner(learner.Learner):
    model: GIPCOLModel

    def parameter_groups(self) -> list[dict[str, Any]]:
        graph = {"params": list(self.model.network.parameters()), "weight_decay": self.settings.graph_decay}
        return [{"params": [self.model.contexts]}, graph]


class GIPCOLInputs(CompositionalInputs):
    def caveats(self) -> list[str]:
        known = ["GIPCOL's graph knows which pairs the validation and test splits hold, though not their images"]
        return super().caveats() + (known if self.settings.graph == "listed" else [])


class GIPCOL(TrainedMethod):
    Settings = GIPCOLSettings
    Inputs = GIPCOLInputs
    Model = GIPCOLModel
    Learner = GIPCOLLearner
    model: GIPCOLModel

    def new_learner(self) -> learner.Learner:
        links = np.full(self.model.links.shape, NO_NODE)
        for split in SPLITS if self.settings.graph == "listed" else ["train"]:
            links.flat[self.dataset.pair_numbers(split)] = 1
        if self.settings.graph == "open":
            attr, obj = (part.cpu().numpy() for part in self.model.frozen_primitives())
            links = np.where(links == 1, 1, feasibility(attr @ attr.T, obj @ obj.T, links == 1).clip(min=0))
        self.model.link(torch.from_numpy(links))
        return super().new_learner()
