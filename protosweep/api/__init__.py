"""The Python API: the same operations as the commands. Bad input raises `InputError`.

A spec is a file, a packaged study's name or a mapping, and overrides are `key=value` strings.
Heavy libraries are imported by the operation that needs them.
"""

from protosweep.api.common import SweepResult
from protosweep.api.data import data_check, data_get, data_split
from protosweep.api.results import export, import_bundle, predict, report, score, sigma, sync, verify
from protosweep.api.steering import diff, logs, rm, show, status, stop
from protosweep.api.sweeps import demo, describe, init, plan, retry, run, slurm, sweep
from protosweep.runs.python.calls import examples, out_folder
from protosweep.trainables.vision.features import image_features, text_features
