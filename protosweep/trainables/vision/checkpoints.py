"""An optimiser and torch's generators as part of a flat checkpoint."""

import torch
from torch import Tensor


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def training_state(optimiser: torch.optim.Optimizer, device: str) -> dict[str, Tensor]:
    state = {"random/cpu": torch.get_rng_state()}
    if device == "cuda":
        state["random/cuda"] = torch.cuda.get_rng_state()
    for index, moments in optimiser.state_dict()["state"].items():
        state |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
    return state


def load_training_state(optimiser: torch.optim.Optimizer, device: str, state: dict[str, Tensor]) -> None:
    fresh = optimiser.state_dict()
    moments = {
        index: under(f"optimiser/{index}/", state) for group in fresh["param_groups"] for index in group["params"]
    }
    optimiser.load_state_dict(fresh | {"state": {index: own for index, own in moments.items() if own}})
    torch.set_rng_state(state["random/cpu"])
    if "random/cuda" in state and device == "cuda":
        torch.cuda.set_rng_state(state["random/cuda"])
