"""Small scripts that take options and print figures in the manner of well-known trainers."""

from tests import support

# Each script starts with this.
OPTIONS = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--augment", default="False")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
"""

BY_ITS_RATE = OPTIONS + "print(f'val_acc={0.9 - abs(options.lr - 0.01):.4f}')"

# The Trainer of transformers 5 prints a dict whose numbers are in quotes.
QUOTED_NUMBERS = (
    OPTIONS
    + """
for epoch, held_out in [("1", "0.7"), ("2", "0.4")]:
    print(dict(loss="0.25", learning_rate=str(options.lr), epoch=epoch))
    print(dict(eval_loss=held_out, eval_runtime="0.31", epoch=epoch))
"""
)

# Through a pipe, Keras rubs its bar out with backspaces, and its checkpoint callback names the metric too.
RUBBED_OUT_BAR = (
    OPTIONS
    + r"""
for epoch, before, now in [(1, None, 0.7), (2, 0.7, 0.4)]:
    bar = "\x1b[1m1/2\x1b[0m ==   0s 9ms/step - loss: 0.9000"
    print(f"Epoch {epoch}/2\n\r{bar}" + "\b" * len(bar) + "\r")
    print(f"Epoch {epoch}: val_loss improved from {before} to {now:.5f}, saving model to kept.keras")
    print("\x1b[1m2/2\x1b[0m ==== 0s 9ms/step - %s: %.4f - %s: %.4f" % ("loss", now + 0.1, "val_loss", now))
"""
)


def write_wandb_project(script, metric="val_acc", path="sweep.yaml", **keys):
    """A script and the W&B sweep file for it, which searches `lr` unless `keys` say otherwise."""
    support.write("train.py", script)
    goal = "minimize" if "loss" in metric else "maximize"
    sweep = {"program": "train.py", "method": "grid", "metric": {"name": metric, "goal": goal}}
    return support.write_spec(sweep | {"parameters": {"lr": {"values": [0.01, 0.1]}}} | keys, path)
