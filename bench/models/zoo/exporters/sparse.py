"""Models that mostly gather and scatter: a graph network and a recommender."""

import itertools

import onnx
import torch
from torch import nn
from torch.nn import functional

from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.exporters.pytorch import Specimen


def sum_by_target(values: torch.Tensor, targets: torch.Tensor, nodes: torch.Tensor) -> torch.Tensor:
    index = targets.view(-1, 1, 1).expand_as(values)
    return values.new_zeros(nodes.shape[0], *values.shape[1:]).scatter_add(0, index, values)


class GraphAttention(nn.Module):
    """With the operations that PyTorch Geometric exports for its GATConv."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.shape = (-1, heads, width // heads)
        self.project, self.score, self.norm = nn.Linear(width, width), nn.Linear(width, 2 * heads), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor, sources: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        sent, received = self.score(x).unsqueeze(2).chunk(2, 1)
        weights = functional.leaky_relu(sent[sources] + received[targets], 0.2).exp()
        weights = weights / (sum_by_target(weights, targets, x)[targets] + 1e-16)
        gathered = sum_by_target(self.project(x).view(self.shape)[sources] * weights, targets, x)
        return self.norm(x + functional.elu(gathered.flatten(1)))


class GraphNetwork(nn.Module):
    def __init__(self, features: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.enter, self.head = nn.Linear(features, width), nn.Linear(width, 40)
        self.layers = nn.ModuleList(GraphAttention(width, heads) for _ in range(layers))

    def forward(self, features: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        x = self.enter(features)
        for layer in self.layers:
            x = layer(x, edges[0], edges[1])
        return self.head(x)


def perceptron(*widths: int) -> nn.Module:
    layers = [(nn.Linear(inputs, outputs), nn.ReLU()) for inputs, outputs in itertools.pairwise(widths)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


class Recommender(nn.Module):
    """DLRM: a bag of embeddings for each field, their products in pairs, and a perceptron over those."""

    def __init__(self, fields: int, items: int, width: int) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(items, width, mode="mean") for _ in range(fields))
        self.pairs = torch.tril_indices(fields + 1, fields + 1, -1).tolist()
        self.bottom = perceptron(13, 8 * width, 4 * width, width)
        self.top = perceptron(width + len(self.pairs[0]), 8 * width, 4 * width, 4)

    def forward(self, dense: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        own = self.bottom(dense)
        vectors = torch.stack([own, *(bag(ids[i], offsets[i]) for i, bag in enumerate(self.bags))], 1)
        products = (vectors @ vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([own, products / own.shape[1] ** 0.5], 1))


def graph_network(size: str) -> Specimen:
    model = GraphNetwork(10, 12, 2, 2) if size == "small" else GraphNetwork(128, 256, 8, 3)
    return Specimen(model, lambda name: {0: "nodes"} if name == "features" else {1: "edges"})


def recommender(size: str) -> Specimen:
    model = Recommender(3, 50, 4) if size == "small" else Recommender(8, 50_000, 64)
    return Specimen(model, {"dense": {0: "batch"}, "ids": {1: "ids"}, "offsets": {1: "batch"}}.__getitem__)


def export(entry: Entry) -> onnx.ModelProto:
    return pytorch.export(entry, {build.__name__: build for build in (graph_network, recommender)})
