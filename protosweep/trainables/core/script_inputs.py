"""What a script's runs read: the files that their settings name."""

import functools
from collections.abc import Callable

from protosweep.spec.nesting import leaves
from protosweep.trainables.core.inputs import Inputs
from protosweep.trainables.user.config_copy import config_with
from protosweep.trainables.user.script import Script


class ScriptInputs(Inputs):
    code: Script

    def sources(self) -> dict[str, Callable[[], str]]:
        found = super().sources()
        for key, value in leaves(self.settings.active()).items():
            for _, path in self.code.named_paths([value]) if isinstance(value, str) else ():
                if path.is_file():
                    found[key] = functools.partial(self.workspace.store.content_digest, path)
        return found

    def notes(self) -> list[str]:
        script, params = self.code, self.settings.active()
        found, covered = [], [*(params.get(key) for key in self.sources())]
        for text, path in script.named_paths(script.run_arguments(params, {})[1:]):
            if path.is_dir() and text not in covered and text.rstrip("/") not in script.depends:
                found.append(f"a change in the folder {text} makes no run new: to that end, list it under 'depends'")
        if script.config:
            for key in config_with(script.config, script.config_values(params))[1]:
                found.append(f"{script.config.name} has no {key}, so it is added: check that the script reads it")
        return found

    def caveats(self) -> list[str]:
        in_params = any("{seed}" in str(value) for value in leaves(self.settings.active()).values())
        if "seed" in self.code.keys or in_params or self.code.mentions("PROTOSWEEP_SEED"):
            return []
        return ["the script is not given its seed, so its runs are not paired: put {seed} in the command or in params"]
