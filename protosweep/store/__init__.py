"""The home folder: run records, sweep records and caches. Everything else is derived from it."""

from protosweep.store.home import Store
from protosweep.store.records import Record

__all__ = ["Record", "Store"]
