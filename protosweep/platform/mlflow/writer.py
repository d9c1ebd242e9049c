"""Make one MLflow run hold what is desired, and leave alone what a user has written in it.

MLflow cannot take a metric back. So a run that holds one which is no longer true is replaced by a new run.
"""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from mlflow.entities import Metric

from protosweep.platform.mlflow import upgrade
from protosweep.platform.mlflow.client import Tracker
from protosweep.platform.mlflow.desired import ESTIMATE, Curves, Desired
from protosweep.platform.mlflow.places import name_for
from protosweep.system.files import digest

KEY, HOME, FIGURES = "protosweep.key", "protosweep.home", "protosweep.figures"
DESCRIPTION, NAME = "mlflow.note.content", "mlflow.runName"
WRITTEN = "protosweep.written"  # for each tag that a user can edit, the digest of what we last wrote there
NOT_CARRIED = re.compile(r"protosweep\.(?!description|name|written)|model_run_id$|own/|own_mlflow$|environment\.")
EDITABLE = (
    DESCRIPTION,
    NAME,
    *["arm", "choice", "dataset", "error", "front", "kind", "marks", "phase", "place", "reason", "state"],
)
NO_FIGURES = digest([{}, {}])


def now() -> int:
    return int(time.time() * 1000)


@dataclass
class Known:
    """A run as MLflow has it. Its `curves` are known only to the process that has logged them."""

    id: str
    tags: dict[str, str]
    status: str
    metrics: dict[str, float]
    params: set[str]
    curves: Curves | None = None


def unless_edited(present: dict[str, str], tags: dict[str, str]) -> dict[str, str]:
    """What to write so that the `present` tags hold these, but for those that a user has set or changed."""
    written = json.loads(present[WRITTEN]) if WRITTEN in present else upgrade.written_digests(present)
    found = {}
    for key, text in tags.items():
        if key not in EDITABLE:
            found[key] = text
        elif present.get(key, "") in ("", text) or written.get(key) == digest(present[key]):
            found[key], written[key] = text, digest(text)
    found[WRITTEN] = json.dumps(written, sort_keys=True)
    return {key: text for key, text in found.items() if present.get(key) != text}


def _start_of(desired: Desired) -> int:
    return int(desired.started * 1000) or now()  # an imported run may have no time


def _is_still_true(known: Known, desired: Desired, keeps_estimates: bool) -> bool:
    """Whether adding to the run can make it the desired one."""
    if desired.tags["kind"].endswith("configuration"):
        # While a seed is added, the old means stay. A new mean then takes an old one's place.
        means = {name for name in known.metrics if name.endswith(("_mean", "_sd"))}
        means |= {name for name in known.metrics if name.startswith(ESTIMATE) and not keeps_estimates}
        wanted = upgrade.names_of_means(set(map(name_for, desired.metrics)))
        return desired.status == "RUNNING" or means <= wanted
    if known.tags.get(FIGURES) in (NO_FIGURES, digest([desired.metrics, desired.curves])):
        return True
    if known.curves is None:
        return False
    has_grown = all(desired.curves.get(name, [])[: len(points)] == points for name, points in known.curves.items())
    return has_grown and all(name.startswith("epoch/") for name in known.metrics)


class RunWriter:
    """Writes the runs of one experiment. `hide` takes secrets out of text."""

    def __init__(self, tracker: Tracker, home: str, hide: Callable[[str], str]) -> None:
        self.tracker, self.home, self.hide = tracker, home, hide
        self.known: dict[str, Known] = {}
        self.read()

    def read(self) -> None:
        """Again at the sweep's end, as a user may have deleted runs while it ran."""
        curves = {known.id: known.curves for known in self.known.values()}
        self.known = {}
        for run in self.tracker.runs():
            run_id, data = run.info.run_id, run.data
            key = data.tags.get(KEY)
            if key in self.known:
                self.tracker.delete_run(run_id)  # an answer was lost, or its replacing was cut short
            elif key:
                self.known[key] = Known(run_id, data.tags, run.info.status, data.metrics, set(data.params))
                self.known[key].curves = curves.get(run_id)

    def write(self, desired: Desired, keeps_estimates: bool = False) -> Known:
        """With `keeps_estimates`, the run's stay as they are, since `desired` cannot know them yet."""
        known = self.known.get(desired.key)
        if known and FIGURES not in known.tags and _ends_on_the_same_values(known, desired):
            self.set_tags(known, {FIGURES: digest([desired.metrics, desired.curves])})
        if known is None or not _is_still_true(known, desired, keeps_estimates):
            known = self._create(desired, known)
        figures, started = digest([desired.metrics, desired.curves]), _start_of(desired)
        points = []
        if known.tags.get(FIGURES) != figures:
            points = [Metric(name_for(name), value, now(), 0) for name, value in desired.metrics.items()]
            for name, curve in desired.curves.items():
                logged = len((known.curves or {}).get(name, ()))
                points += [Metric(name_for(name), value, started, step) for step, value in curve[logged:]]
        params = {name_for(key): self.hide(str(value))[:6000] for key, value in desired.params.items()}
        params = {key: value for key, value in params.items() if key not in known.params}
        tags = {key: self.hide(value) for key, value in desired.tags.items()} | {FIGURES: figures}
        tags = self._to_write(known, tags | {NAME: self.hide(desired.name)})
        if points or params or tags:
            self.tracker.log(known.id, points, params, tags, unfinished={FIGURES: "in part"})
        known.tags |= tags
        known.params |= params.keys()
        known.metrics |= {point.key: point.value for point in points}
        known.curves = desired.curves if desired.status == "RUNNING" else None
        if known.status != desired.status or (points and desired.status != "RUNNING"):
            self.tracker.set_status(known.id, desired.status, started + int(desired.seconds * 1000))
            known.status = desired.status
        return known

    def _create(self, desired: Desired, old: Known | None) -> Known:
        """In place of an `old` one, whose tags and texts it takes over. That stays among MLflow's deleted runs."""
        tags = self.tracker.tags_of(old.id) if old else {}
        tags = {key: value for key, value in tags.items() if not NOT_CARRIED.match(key)}
        tags |= {KEY: desired.key, HOME: self.home, FIGURES: NO_FIGURES}
        tags |= unless_edited(tags, {NAME: self.hide(desired.name)})
        run_id = self.tracker.create_run(_start_of(desired), tags)
        self.known[desired.key] = Known(run_id, tags, "RUNNING", {}, set())
        if old:
            self.tracker.delete_run(old.id)
        return self.known[desired.key]

    def _to_write(self, known: Known, tags: dict[str, str]) -> dict[str, str]:
        """A user may have edited a tag since it was read, so the run is read again before one is replaced."""
        if any(key in EDITABLE and key in known.tags for key in unless_edited(known.tags, tags)):
            known.tags = self.tracker.tags_of(known.id)
        return unless_edited(known.tags, tags)

    def set_tags(self, known: Known, tags: dict[str, str]) -> None:
        if changed := self._to_write(known, tags):
            self.tracker.log(known.id, [], {}, changed)
            known.tags |= changed


def _ends_on_the_same_values(known: Known, desired: Desired) -> bool:
    """For a run with no digest of its figures. A curve that mixes two attempts ends on another value."""
    ends = {name: curve[-1][1] for name, curve in desired.curves.items() if curve}
    return all(known.metrics.get(name_for(name)) == value for name, value in (desired.metrics | ends).items())
