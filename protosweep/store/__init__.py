"""The home folder: run records, sweep records and caches. Everything else is derived from it."""

from protosweep.store.home import Store
from protosweep.store.manifest import Manifest, Objective, SearchInfo
from protosweep.store.records import Record
from protosweep.store.run_folder import RunFolder
from protosweep.store.sweep_record import Configuration, Run, SweepRecord, is_complete, sweep_names
