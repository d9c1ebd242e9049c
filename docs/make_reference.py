"""Write spec.md from the models: python docs/make_reference.py"""

import json
from pathlib import Path

import yaml

from protosweep import spec
from protosweep.search_spaces.space import Range
from protosweep.spec.default_spaces import default_spaces
from protosweep.spec.sections import Prune
from protosweep.trainables.compositional.tuned_settings import BENCHMARKS
from protosweep.trainables.core import registry

INTRO = """# The spec

This page is generated from the models by `python docs/make_reference.py`.

```yaml
name: zappos-gamma
method: lgpro
params: {data: ut-zappos, tuning: heads}
space:
  gamma: {low: 0.01, high: 2, log: true}
  n: [8, 16, 32, 48, 64]
  temperature: [0.5, 0.7, 0.8, 1.0, 1.2]
  k: [3, 5, 7, 10, adaptive]
search: {runs: 90, seeds: [0, 1, 2]}
confirm: {seeds: [100, 101, 102, 103, 104], baseline: {method: cluspro}}
resources: {cpu: 4, gpu: 0.25}
```

- **Overrides** follow the spec on the command line: `search.trials=50`, `space.k=[3,5]`. A bare key such as `gamma=0.5`
  is a setting, and takes that key out of the space. `null` removes a key. `data=...` replaces `compare.datasets`,
  and keeps the settings of the one that it names.
- **Paths** are looked for beside the spec, then in the working directory, then in the home's `data/`.
- **Arms and baselines** start from `params`. A setting that a method does not use is dropped, and the sweep says so.
  For a searched key that it omits, a baseline gets the method's or the script's own default. A function has
  none, so its baseline must give each.
- **`run`** ignores the space: a searched setting has its default, or its first value if the method has no defaults.
- **Secrets** belong in the environment. A key such as `api_key`, or an address with a password or a token in it, is
  refused, because specs are recorded.
- Backbones and text banks are described in [models.md](models.md), and limits in [data.md](data.md#limits).

## Spaces

```yaml
params: {optim: {decay: 0.01}}
space:
  optim.lr: {low: 1e-4, high: 1e-1, log: true}
  optim.name: [adam, sgd]
  optim.momentum: {low: 0, high: 0.99, when: {optim.name: sgd}}
  optim.nesterov: {values: [true, false], when: {optim.name: sgd}}
search: {start: [{optim.lr: 1e-3, optim.name: adam}]}
```

- **Nesting.** Where `params` or `space` holds a mapping `optim`, the key `optim.lr` means its entry, in overrides too.
  Otherwise a dotted key stays flat.
- **Conditions.** A setting whose `when` fails is absent from the run's params, its id and the report.
- **A space may change** under the same name, and a setting may move between it and `params`. Configurations that
  still fit keep their runs, count against the budget, and guide the search. The others are left out, with a note.
- **A method may have settings** named `timeout`, `trials` or `seeds`. If it is not known to, such a bare override is
  refused. Write `spec.timeout=2h` or `search.trials=50` for the spec's key, and `params.timeout=5` for a
  setting.
"""
SECTIONS = {
    "Top level": spec.Spec,
    "A range in `space`": Range,
    "`search`": spec.Search,
    "`search.prune`": Prune,
    "`confirm`": spec.Confirm,
    "`compare`": spec.Compare,
    "An entry of `read`": spec.Source,
    "`examples`": spec.Examples,
    "`resources`": spec.Resources,
    "`describe`": spec.Describe,
}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def values(schema):
    if "anyOf" in schema:
        return ", or ".join(filter(None, map(values, schema["anyOf"])))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    bounds = [f"{sign} {schema[key]:g}" for key, sign in BOUNDS.items() if key in schema]
    kind = {"object": "mapping", "array": "list", "string": "text", "null": ""}.get(
        kind := schema.get("type", "object"), kind
    )
    return " ".join([kind, *bounds])


def cells(key, schema):
    default = schema.get("default")
    hidden = default in (None, "", []) or isinstance(default, dict)
    shown = "" if hidden else "`" + json.dumps(default).strip('"') + "`"
    return f"`{key}`", values(schema), shown, schema["description"]


def table(title, header, rows):
    return [f"## {title}\n", *(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]), ""]


def method_rows(kind):
    """A row for each setting, with the methods that have it."""
    methods = {}
    for name, own_kind, reference in registry.METHODS:
        if own_kind == kind:
            settings = registry.imported(reference).Settings
            for key, schema in settings.model_json_schema()["properties"].items():
                by_benchmark = {"default": "by benchmark"} if key in getattr(settings, "DEFAULTS", {}) else {}
                methods.setdefault(cells(key, schema | by_benchmark), []).append(name)
    everyone = registry.built_in_names(kind)
    return [(*row, "all" if names == everyone else ", ".join(names)) for row, names in methods.items()]


def default_rows():
    for name, _, reference in registry.METHODS:
        settings = registry.imported(reference).Settings
        for key in getattr(settings, "DEFAULTS", {}):
            yield name, f"`{key}`", *(json.dumps(settings.defaults_for(one)[key]).strip('"') for one in BENCHMARKS)


def space_rows():
    for name, space in default_spaces().items():
        yield name, f"`{yaml.safe_dump(space, default_flow_style=True, sort_keys=False, width=999).strip()}`"


def reference():
    lines, header = [INTRO], ["key", "values", "default", "meaning"]
    for title, model in SECTIONS.items():
        fields = model.model_json_schema()["properties"]
        lines += table(title, header, [cells(key, own) for key, own in fields.items() if "description" in own])
    for kind in ("compositional", "classes"):
        title = f"`params` of {', '.join(registry.built_in_names(kind))}"
        lines += table(title, [*header, "methods"], method_rows(kind))
    lines += table("Defaults by benchmark", ["method", "setting", *BENCHMARKS], default_rows())
    lines += table("Default spaces", ["method", "what `space: default` stands for"], space_rows())
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("spec.md").write_text(reference(), encoding="utf-8")
