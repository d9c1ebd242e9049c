"""Where a run's files lie."""

from dataclasses import dataclass
from pathlib import Path

ABOVE = "_above"  # in a run's files, it stands for `..`
VIEW = ".view"
VIEW_STATE = ".state.json"  # in a private folder, it says which snapshot that shows


@dataclass(frozen=True)
class _File:
    """An attribute that gives the path of this name in a run's folder."""

    name: str

    def __get__(self, folder: "RunFolder", _owner: type) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class RunFolder:
    """One run's folder, in a home or in a logged model. Nothing else knows the names of the files in it."""

    path: Path

    record = _File("record.json")
    record_copy = _File("record.copy.json")  # a finished run may have cost days, so one damaged file must not lose it
    log = _File("output.log")
    out = _File("out")  # the folder that a method is given to write to
    work = _File("work")  # what the run wrote at relative paths
    view = _File(VIEW)  # its private folder, while it runs
    journal = _File(".journal")  # what it has read so far. Once it has finished, its record says that
    own_mlflow = _File("mlflow.db")  # what the method logged to MLflow by itself
    metric_lines = _File("metrics.jsonl")
    handed_examples = _File("examples.csv")  # the file of PROTOSWEEP_EXAMPLES
    wandb_calls = _File("wandb.jsonl")  # what the script gave to W&B
    wandb_config = _File("wandb-config.yaml")
    settings_seen = _File("settings.jsonl")  # the options that the script declared. Only a run for `init` notes them
    stage_values = _File(".stages.json")  # its values at the stages of a search that may stop it
    best = _File("best.safetensors")
    latest = _File("latest.safetensors")
    epochs = _File("epochs.jsonl")  # the history that belongs to `latest`

    def spreads(self, way: str) -> Path:
        """What was made of its examples, when they were read in this way."""
        return self.path / f"spreads-{way}.safetensors"

    def points_before(self, attempt: int) -> Path:
        """What a script's own files of figures held when that attempt began."""
        return self.path / f".points-before-{attempt}.json"

    def written(self, pattern: str, working: Path | None = None) -> list[Path]:
        """The run's own files that a relative path names. It may start with `{out}`, and may hold `*`.

        Until the run has ended, they are in its `working` folder, among the project's.
        """
        if pattern.startswith("{out}/"):
            folder, steps = self.out, pattern.split("/")[1:]
        else:
            folder, steps = working or self.work, [ABOVE if step == ".." else step for step in pattern.split("/")]
        return sorted(path for path in folder.glob(str(Path(*steps)).replace("[", "[[]")) if path.is_file())

    def config(self, suffix: str) -> Path:
        return self.path / f"config{suffix}"

    def outputs(self, split: str) -> Path:
        """What evaluation left for each example."""
        return self.path / f"{split}.safetensors"

    def own_files(self) -> list[Path]:
        """What the method wrote by itself."""
        return [path for folder in (self.out, self.work) for path in folder.rglob("*") if path.is_file()]

    def products(self) -> list[Path]:
        """The weights, the outputs and the method's own files."""
        return [*self.path.glob("*.safetensors"), *filter(Path.exists, [self.out, self.work, self.handed_examples])]

    def of_the_test(self) -> "RunFolder":
        return _TestFolder(self.path)

    def for_an_earlier_result(self) -> "RunFolder":
        return RunFolder(self.path / f"before-retry-{len(list(self.path.glob('before-retry-*'))) + 1}")


class _TestFolder(RunFolder):
    """A run's folder as its `test_command` has it: the same, but with logs of its own."""

    log = _File("test.log")
    metric_lines = _File("test-metrics.jsonl")
    wandb_calls = _File("test-wandb.jsonl")
