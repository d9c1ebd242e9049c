"""An ordinary training script, which knows nothing of protosweep: a small network that tells two spirals apart."""

import argparse
import csv
import os

import torch
import yaml

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--config", default="config.yaml")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--depth", type=int, default=2)
args = parser.parse_args()
with open(args.config) as file:
    config = yaml.safe_load(file)
with open("spirals.csv") as file:
    rows = list(csv.DictReader(file))


def split(name):
    own = [row for row in rows if row["set"] == name]
    points = torch.tensor([[float(row["x"]), float(row["y"])] for row in own])
    return points, torch.tensor([int(row["label"]) for row in own])


def accuracy(name):
    points, labels = split(name)
    return 100 * (model(points).argmax(1) == labels).float().mean().item()


torch.manual_seed(args.seed)
width = config["model"]["width"]
layers = [torch.nn.Linear(2, width), torch.nn.ReLU()]
for _ in range(args.depth - 1):
    layers += [torch.nn.Linear(width, width), torch.nn.ReLU()]
model = torch.nn.Sequential(*layers, torch.nn.Linear(width, 2))
optimiser = torch.optim.Adam(model.parameters(), config["optim"]["lr"])

points, labels = split("train")
for epoch in range(config["epochs"]):
    for batch in torch.randperm(len(labels)).split(16):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(points[batch]), labels[batch]).backward()
        optimiser.step()
    print(f"epoch {epoch} val_acc={accuracy('val'):.2f}")

os.makedirs("out", exist_ok=True)
torch.save(model.state_dict(), "out/model.pt")
print(f"test_acc={accuracy('test'):.2f}")
