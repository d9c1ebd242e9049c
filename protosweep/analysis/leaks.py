"""A search must not select on a test figure that a script has logged under a validation name."""

import math

from protosweep.errors import InputError
from protosweep.store import Record

# With a coarse metric, a validation result may equal a test result by chance. Three different ones hardly do.
ENOUGH_VALUES = 3


class Twins:
    """The test metrics that have equalled the searched one in every run so far."""

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self.twins: set[str] | None = None
        self.values: set[float] = set()

    def add(self, record: Record | None) -> None:
        if record is None or not record.snapshot or self.metric not in record.metrics or self.twins == set():
            return
        value, tested = record.metrics[self.metric], record.test_metrics or {}
        # Either may be in percent, or in single precision.
        same = [value, 100 * value, value / 100]
        equal = {name for name, other in tested.items() if any(math.isclose(other, one, rel_tol=1e-6) for one in same)}
        self.twins = equal if self.twins is None else self.twins & equal
        self.values.add(value)

    def twin(self, is_the_end: bool) -> str | None:
        return min(self.twins) if self.twins and len(self.values) >= (2 if is_the_end else ENOUGH_VALUES) else None

    def refuse(self, is_the_end: bool = False) -> None:
        if twin := self.twin(is_the_end):
            raise InputError(
                f"{self.metric} equals {twin} in every run so far, though the runs differ from each other. "
                f"So the search would select on the test split. Read {self.metric} from where the script logs only "
                "validation figures. If there is only one split, give no test metric. The runs are kept"
            )
