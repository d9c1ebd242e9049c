"""An ordinary training script, which knows nothing of protosweep: a small network that tells two spirals apart."""

import argparse
import csv
import os

import numpy as np
import yaml
from sklearn.neural_network import MLPClassifier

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
    return [[float(row["x"]), float(row["y"])] for row in own], [int(row["label"]) for row in own]


layers = [config["model"]["width"]] * args.depth
model = MLPClassifier(layers, learning_rate_init=config["optim"]["lr"], batch_size=16, random_state=args.seed)
for epoch in range(config["epochs"]):
    model.partial_fit(*split("train"), classes=[0, 1])
    print(f"epoch {epoch} val_acc={100 * model.score(*split('val')):.2f}")

os.makedirs("out", exist_ok=True)
np.savez("out/model.npz", *model.coefs_, *model.intercepts_)
print(f"test_acc={100 * model.score(*split('test')):.2f}")
