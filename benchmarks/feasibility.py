"""The open-world filter against none, on validation images. The interval counts the seeds and those images."""

import argparse

import protosweep
from protosweep.analysis.sigma import sigma_table
from protosweep.reports.formats import render
from protosweep.statistics.cells import Cell
from protosweep.store import Store
from protosweep.system.files import read_arrays
from protosweep.trainables.compositional.report import REPORTING

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("spec")
parser.add_argument("overrides", nargs="*")
parser.add_argument("--arm")
parser.add_argument("--seeds", type=int, default=3)
options = parser.parse_args()

cells = []
for name, is_on in {"no filter": False, "filter": True}.items():
    cell = Cell("", "val/open/auc", name, {})
    for seed in range(options.seeds):
        record = protosweep.run(options.spec, *options.overrides, f"feasibility={is_on}", seed=seed, arm=options.arm)
        outputs, _ = read_arrays(Store().run_folder(record.id).outputs("val"))
        cell.values[str(seed)] = record.metrics[cell.metric]
        cell.spreads[str(seed)] = REPORTING.examples(outputs, record.params)["test/open/auc"]
    cell.ignores_seed = options.seeds == 1
    cells.append(cell)
print(render(sigma_table(cells, "no filter")))
print(f"The filter leaves {record.metrics['val/open/pairs']:.0f} pairs")
