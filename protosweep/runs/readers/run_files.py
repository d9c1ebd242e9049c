"""The files of one run that a spec names, and the table of its test examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from protosweep.errors import InputError, listing
from protosweep.runs.command_line import filled, with_run_values
from protosweep.runs.sandbox.snapshot import stored_snapshot
from protosweep.spec.examples import BY_ORDER, Examples
from protosweep.spec.nesting import leaves
from protosweep.statistics.example_table import required_columns, wanted_columns
from protosweep.store import Record, RunFolder, Store
from protosweep.system.columns import Columns


@dataclass(frozen=True)
class RunFiles:
    """Until the run has ended, they are in its `working` folder. Only those that are `wanted` are found."""

    record: Record
    folder: RunFolder
    store: Store
    working: Path | None = None
    wanted: Callable[[Path], bool] = bool

    def filled(self, text: str) -> str:
        """With the run's settings in place of their names. It is empty if the run lacks one of them."""
        seed = {"seed": self.record.seed}
        return "".join(filled([text], with_run_values(leaves(self.record.params), seed) | seed | {"out": "{out}"}))

    def find(self, pattern: str) -> list[Path]:
        """The pattern may hold settings and `*`."""
        own = self.filled(pattern)
        return list(filter(self.wanted, self.folder.written(own, self.working))) if own else []

    def examples(self, options: Examples, metrics: Sequence[str]) -> tuple[Columns, Examples] | None:
        """The run's table, with the names that its columns have. None if it was to write none, and has not."""
        files = self.find(options.file) if options.file else []
        if len(files) > 1:
            raise InputError(f"examples.file fits {len(files)} files of run {self.record.id}: {listing(files, 2)}")
        if not files and self.folder.handed_examples.exists():
            files = [self.folder.handed_examples]
            options = Examples(metrics=options.metrics) if options.file else options
        if not files:
            if options.file or (options.model_fields_set and not options.count):
                wanted = options.file or "examples to PROTOSWEEP_EXAMPLES"
                raise InputError(f"run {self.record.id} wrote no {wanted}, which the spec's 'examples' expects")
            return None
        columns = _read(files[0], options, required_columns(options), wanted_columns(options, metrics))
        for metric, name in options.scores.items():
            columns = columns.with_column(metric, columns.texts(name))
        return self._with_labels(columns, options) if options.labels else columns, options

    def _with_labels(self, columns: Columns, options: Examples) -> Columns:
        """From the user's table, as the run's snapshot has it."""
        name, snapshot = self.filled(str(options.labels)), stored_snapshot(self.store, self.record.snapshot)
        if snapshot is None:
            raise InputError(f"the snapshot of run {self.record.id} has been removed, and {name} with it")
        required = [options.label] if options.id == BY_ORDER else [options.id, options.label]
        table = _read(snapshot.source_of(snapshot.absolute(name)), options, required, [], name)
        labels, ids = (
            dict(zip(table.texts(options.id), table.texts(options.label), strict=True)),
            columns.texts(options.id),
        )
        if len(table) != len(ids) or labels.keys() != set(ids):
            raise InputError(f"{name} has {len(table):,} examples, and not the same {len(ids):,} as {columns.source}")
        return columns.with_column(options.label, [labels[one] for one in ids])


def _read(path: Path, options: Examples, required: list[str], wanted: list[str], name: str = "") -> Columns:
    try:
        columns = Columns.read(path, required, wanted, name)
    except InputError as error:
        hint = f". To match examples by their order, write 'id: {BY_ORDER}'"
        text = str(error).replace(str(path), name or str(path))
        raise InputError(text + hint if text.endswith(f"'{options.id}' is missing") else text) from None
    if options.id == BY_ORDER and BY_ORDER not in columns:
        return columns.with_column(BY_ORDER, [f"{row:07d}" for row in range(len(columns))])
    return columns
