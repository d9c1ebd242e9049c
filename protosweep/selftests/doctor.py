"""What this machine can run."""

import platform
from typing import Any

from protosweep.language.engines import has_vllm
from protosweep.runs.sandbox.walls import landlock_abi
from protosweep.system.devices import gpu_problem, missing_for_compile
from protosweep.system.environment import usable_cores, versions


def _cards() -> list[Any]:
    import torch

    return [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]


def _sealing() -> str:
    if not landlock_abi():
        return "only Python's writes are stopped: it takes Landlock, in Linux 5.19 or later, to stop all"
    return "Landlock stops writes" + (", but for truncation outside Python" if landlock_abi() < 3 else "")


def doctor() -> dict[str, Any]:
    problem = gpu_problem()
    cards = [] if problem else _cards()
    needs = {
        "the package: install protosweep's 'vllm' extra": has_vllm(),
        "a CUDA GPU that torch can use": bool(cards),
        "Linux": platform.system() == "Linux",
    }
    return {
        "versions": versions(),
        "sealing": [_sealing()],
        "cores": usable_cores(),
        "gpus": [f"{card.name}, {card.total_memory / 2**30:.0f} GiB" for card in cards],
        "gpu_problem": [problem] if problem else [],
        "missing_for_vllm": [need for need, met in needs.items() if not met],
        "missing_for_compile": missing_for_compile("cuda" if cards else "cpu"),
    }
