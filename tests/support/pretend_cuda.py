"""A pretend GPU: tensors are computed on the CPU, say that they are on CUDA, and obey CUDA's rules for mixing.

It finds a tensor on the wrong device. It cannot see kernels, CUDA's own autocast rules, compiled code or memory.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from protosweep.backbones.loading import load

CARD = torch.device("cuda", 0)
CPU_GENERATOR = torch.Generator
UNTOUCHED = {"__set__", "_parse_to", "_has_compatible_shallow_copy_type", "device"}
MAY_MIX = {"copy_", "backward", "grad"}


class CardGenerator(CPU_GENERATOR):
    """What `torch.Generator("cuda")` gives."""


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    return [tensor for part in parts for tensor in tensors_in(part)]


def is_on_card(tensor):
    # The storage carries the mark, so that views and parameters share it.
    return hasattr(tensor.untyped_storage(), "on_card")


def put_on_card(value):
    for tensor in tensors_in(value):
        tensor.untyped_storage().on_card = True
    return value


def device_type(value):
    return torch.device(value).type if isinstance(value, str | torch.device) else None


class PretendCuda(TorchFunctionMode):
    """`products` gathers the types of the linear layers' results on the card, with TF32 as a type of its own."""

    def __init__(self):
        super().__init__()
        self.products = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in UNTOUCHED:
            return function(*args, **kwargs)
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in ("to", "cpu"):
            return self.moved(function, name, args, kwargs)
        asked = device_type(kwargs.get("device"))
        if asked == "cuda":
            return self.created(function, name, args, kwargs)
        if not any(map(is_on_card, tensors_in((args, kwargs)))):
            return function(*args, **kwargs)
        self.check_mixing(name, args, kwargs)
        result = function(*args, **kwargs)
        if name == "linear":
            rounded = result.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
            self.products.add("tf32" if rounded else str(result.dtype).removeprefix("torch."))
        return result if asked == "cpu" or name == "copy_" else put_on_card(result)

    def attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if name not in ("device", "is_cuda", "grad") or not is_on_card(tensor):
            return value
        return {"device": CARD, "is_cuda": True}.get(name) or put_on_card(value)

    def moved(self, function, name, args, kwargs):
        tensor, *rest = args
        targets = [device_type(one) == "cuda" for one in [*rest, kwargs.get("device")] if device_type(one)]
        targets += [is_on_card(other) for other in tensors_in(rest)]
        to_card = name == "to" and next(iter(targets), is_on_card(tensor))
        args, kwargs = tree_map(lambda value: "cpu" if device_type(value) else value, (args, kwargs))
        result = function(*args, **kwargs)
        if to_card != is_on_card(tensor):
            result = result.clone()
        return put_on_card(result) if to_card else result

    def created(self, function, name, args, kwargs):
        if not isinstance(kwargs.get("generator") or CardGenerator(), CardGenerator):
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        result = function(*args, **kwargs | {"device": "cpu"})
        return put_on_card(result.clone() if name == "as_tensor" else result)

    def check_mixing(self, name, args, kwargs):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__getitem__", "__setitem__"):
            if not is_on_card(args[0]) and any(map(is_on_card, tensors_in(args[1]))):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            by_list = any(isinstance(index, list | np.ndarray | torch.Tensor) for index in indices)
            operands = tensors_in([args[0], *args[2:]]) if by_list else []
        else:
            operands = [] if name in MAY_MIX else tensors_in((args, kwargs))
        # A CPU tensor with no dimensions counts as a number.
        if len({is_on_card(tensor) for tensor in operands if tensor.ndim or is_on_card(tensor)}) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")


class EitherGenerator(type):
    def __call__(cls, device="cpu"):
        return CardGenerator() if device_type(device) == "cuda" else CPU_GENERATOR()

    def __instancecheck__(cls, value):
        return isinstance(value, CPU_GENERATOR)


@contextmanager
def pretend_cuda():
    start_autocast = torch.autocast.__init__
    replacements = {
        "torch.cuda.is_available": lambda: True,
        "torch.cuda.is_bf16_supported": lambda **_: True,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.cuda.get_device_capability": lambda *_: (9, 0),
        "torch.cuda.reset_peak_memory_stats": lambda: None,
        "torch.cuda.get_rng_state": torch.get_rng_state,
        "torch.cuda.set_rng_state": torch.set_rng_state,
        "torch.Generator": EitherGenerator("Generator", (), {}),
        "torch.Tensor.pin_memory": lambda tensor: tensor,
        "torch.autocast.__init__": lambda self, device_type, *rest, **more: start_autocast(self, "cpu", *rest, **more),
        "torch.utils.checkpoint._infer_device_type": lambda *_: "cpu",
        "torch.utils.checkpoint.get_device_states": lambda *_: ([], []),
        "torch.optim.Optimizer._accelerator_graph_capture_health_check": lambda _: None,
    }
    with ExitStack() as patches:
        patches.callback(load.cache_clear)
        patches.callback(torch.use_deterministic_algorithms, False)
        for name, replacement in replacements.items():
            patches.enter_context(mock.patch(name, replacement))
        yield patches.enter_context(PretendCuda())
