"""Every module path that the first release offered, and that has moved since. Nothing else forwards a name."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old module, and the modules whose public names it now has.
MOVED = {
    "protosweep.files": ["protosweep.system.files"],
    "protosweep.platform.model": ["protosweep.platform.mlflow.model"],
    "protosweep.trainables.workspace": ["protosweep.trainables.core.workspace"],
    "protosweep.trainables.protocol": ["protosweep.trainables.core.protocol", "protosweep.released.settings"],
    "protosweep.trainables.czsl": [],
    "protosweep.trainables.czsl.learner": ["protosweep.released.lgpro"],
    "protosweep.trainables.czsl.settings": ["protosweep.released.lgpro"],
    "protosweep.trainables.czsl.trainable": ["protosweep.released.lgpro"],
}


class Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=not MOVED[name]) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for source in map(importlib.import_module, MOVED[module.__name__]):
            vars(module).update({name: value for name, value in vars(source).items() if not name.startswith("_")})


def forward_moved_modules() -> None:
    sys.meta_path.append(Forwarder())
