"""Fill text banks: ask, clean, deduplicate, top up with new seeds, then fail naming what is short."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from protosweep.errors import WorkError, listing
from protosweep.files import derive_seed, digest, file_digest
from protosweep.language.bank import TextBank
from protosweep.language.engines import Engine, EngineChoice, Reply, Request, split_name
from protosweep.language.parsers import distinct, parse_list, parse_sample
from protosweep.progress import progress
from protosweep.store import Store

PATIENCE = 4  # a subject may take this many times the calls that a perfect model would need, plus as many
FILTER_ROUNDS = 6


@dataclass(frozen=True)
class Subject:
    """Calls take `prompts` in turn. Replies continue `lead`, which a line keeps if `keep_lead`."""

    kind: str
    name: str
    prompts: tuple[str, ...]
    lead: str = ""
    keep_lead: bool = True


@dataclass(frozen=True)
class Recipe:
    """`per_reply` is the number of lines that one call asks for: 1 is the sample style."""

    llm: str
    temperature: float
    seed: int
    per_reply: int
    most_words: int = 60


@dataclass
class TextJob:
    """`count` lines for each subject. A smaller count is a prefix of a larger one, so they share a bank."""

    recipe: Recipe
    subjects: list[Subject]
    count: int
    keep: Callable[[list[str]], list[str]] = field(default=list)
    words: Mapping[str, str] = field(default_factory=dict)  # for subjects whose names are ids

    def source(self) -> dict[str, Any]:
        return {**asdict(self.recipe), "llm": split_name(self.recipe.llm)[1]}

    def path(self, store: Store) -> Path:
        return store.home / "banks" / f"{digest([self.source(), [asdict(one) for one in self.subjects]])}.json"

    def bank(self, store: Store) -> TextBank:
        path = self.path(store)
        return TextBank.read(path) if path.exists() else TextBank(source=self.source())

    def lines(self, store: Store) -> list[list[str]]:
        bank = self.bank(store)
        return [self.keep(_stored(bank, subject))[: self.count] for subject in self.subjects]

    def shortfalls(self, store: Store) -> dict[Subject, int]:
        found = zip(self.subjects, self.lines(store), strict=True)
        return {subject: self.count - len(lines) for subject, lines in found if len(lines) < self.count}

    def adopt(self, path: Path, store: Store) -> None:
        """Take the bank's text from a file. A bank that this replaces is kept beside it."""
        given = TextBank.read(path)
        bank = TextBank(source=self.source() | {"imported": given.source or path.name}, replies=given.replies)
        for kind in dict.fromkeys(subject.kind for subject in self.subjects):
            words = {
                subject.name: self.words.get(subject.name, subject.name)
                for subject in self.subjects
                if subject.kind == kind
            }
            bank.texts[kind] = dict(zip(words, given.lookup(kind, words, path), strict=True))
        target = self.path(store)
        with store.lock(f"bank-{target.stem}"):
            if target.exists():
                target.replace(target.with_suffix(f".{file_digest(target)[:8]}.replaced.json"))
            bank.write(target)

    def calls_to_come(self, store: Store) -> int:
        """With a model that follows the prompt."""
        return sum(math.ceil(short / self.recipe.per_reply) for short in self.shortfalls(store).values())


def _stored(bank: TextBank, subject: Subject) -> list[str]:
    return bank.texts.get(subject.kind, {}).get(subject.name, [])


@dataclass
class Task:
    """One subject's work, which any worker can do alone."""

    bank: str
    recipe: Recipe
    subject: Subject
    lines: list[str]
    wanted: int
    asked: int
    replies: list[dict[str, Any]] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Task":
        fields = json.loads(text)
        subject = Subject(**fields["subject"] | {"prompts": tuple(fields["subject"]["prompts"])})
        return cls(**fields | {"recipe": Recipe(**fields["recipe"]), "subject": subject})

    def calls_needed(self) -> int:
        return max(math.ceil((self.wanted - len(self.lines)) / self.recipe.per_reply), 0)

    def request(self, call: int) -> Request:
        recipe, subject = self.recipe, self.subject
        return Request(
            prompt=subject.prompts[call % len(subject.prompts)],
            prefill=f"A photo of {subject.lead}" if subject.lead else "",
            temperature=recipe.temperature,
            seed=derive_seed("text", recipe.seed, subject.kind, subject.name, call),
            max_tokens=min(8 + recipe.most_words, 60) * recipe.per_reply + (0 if recipe.per_reply == 1 else 64),
            one_sentence=recipe.per_reply == 1,
        )

    def take(self, request: Request, reply: Reply) -> None:
        if self.recipe.per_reply == 1:
            lead = self.subject.lead if self.subject.keep_lead else ""
            lines = parse_sample(reply.text, reply.cut_off, lead, self.recipe.most_words)
        else:
            lines = parse_list(reply.text, reply.cut_off, self.recipe.most_words)
        known = distinct(self.lines)
        self.lines = self.lines + distinct(known + lines)[len(known) :]
        self.asked += 1
        asked = {"prompt": request.prompt, "prefill": request.prefill, "seed": request.seed}
        self.replies.append({"kind": self.subject.kind, "name": self.subject.name, **asked, **asdict(reply)})


def work(engine: Engine, tasks: Sequence[Task]) -> Sequence[Task]:
    """Ask in rounds, each one batch, and only for what is still short."""
    budgets = [PATIENCE * (task.calls_needed() + 1) for task in tasks]
    while True:
        calls = [
            (task, task.request(task.asked + extra))
            for task, budget in zip(tasks, budgets, strict=True)
            for extra in range(min(task.calls_needed(), budget - len(task.replies)))
        ]
        if not calls:
            return tasks
        for (task, request), reply in zip(calls, engine.generate([request for _, request in calls]), strict=True):
            task.take(request, reply)


Pool = Callable[[str, list[Task]], Iterable[Task]]


def fill_banks(jobs: Sequence[TextJob], store: Store, pool: Pool) -> None:
    """`pool(llm, tasks)` does the tasks in any order. Each is saved as it comes back."""
    jobs = [job for job in jobs if job.shortfalls(store)]
    with ExitStack() as locks:
        for name in sorted({job.path(store).stem for job in jobs}):
            locks.enter_context(store.lock(f"bank-{name}"))
        for _ in range(FILTER_ROUNDS):
            banks = {str(job.path(store)): job.bank(store) for job in jobs}
            tasks = _tasks(jobs, banks, store)
            finished = []
            for llm in dict.fromkeys(task.recipe.llm for task in tasks):
                own = [task for task in tasks if task.recipe.llm == llm]
                with progress(f"Generating text with {split_name(llm)[1]}", len(own)) as advance:
                    for task in pool(llm, own):
                        bank = banks[task.bank]
                        bank.texts.setdefault(task.subject.kind, {})[task.subject.name] = task.lines
                        bank.replies += task.replies
                        bank.write(Path(task.bank))
                        finished.append(task)
                        advance(1)
            # Another round helps only when the model delivered, and a job's own filter then took lines away.
            if not tasks or any(task.calls_needed() for task in finished):
                break
    for job in jobs:
        if short := job.shortfalls(store):
            raise WorkError(_shortfall_message(job, short, store))


def fill_here(job: TextJob, store: Store, options: dict[str, Any], endpoint: str | None, gpu: bool) -> None:
    """Fill one bank in this process, without Ray."""
    if not job.shortfalls(store):
        return
    choice = EngineChoice.of(job.recipe.llm, options, endpoint).settled(gpu)
    choice.check()
    engine = choice.start()

    def in_batches(_llm: str, tasks: list[Task]) -> Iterator[Task]:
        for start in range(0, len(tasks), 8):
            yield from work(engine, tasks[start : start + 8])

    fill_banks([job], store, in_batches)


def _tasks(jobs: Sequence[TextJob], banks: dict[str, TextBank], store: Store) -> list[Task]:
    tasks: dict[tuple[str, Subject], Task] = {}
    for job in jobs:
        path = str(job.path(store))
        asked = Counter((reply.get("kind"), reply.get("name")) for reply in banks[path].replies)
        for subject, short in job.shortfalls(store).items():
            lines = _stored(banks[path], subject)
            fresh = Task(path, job.recipe, subject, lines, 0, asked[subject.kind, subject.name])
            task = tasks.setdefault((path, subject), fresh)
            # A filter drops more as it has more to compare with, so ask for more than it has dropped so far.
            kept_share = max((job.count - short + 1) / (len(lines) + 1), 0.4)
            task.wanted = max(task.wanted, len(lines) + math.ceil(short / kept_share**2))
    return list(tasks.values())


def _shortfall_message(job: TextJob, short: dict[Subject, int], store: Store) -> str:
    names = listing(f"{subject.kind} '{subject.name}' ({job.count - lack})" for subject, lack in short.items())
    errors = [reply["error"] for reply in job.bank(store).replies if reply.get("error")]
    advice = (
        "A small model does better with 'style: sample'" if job.recipe.per_reply > 1 else "Try a higher temperature"
    )
    cause = f"The first error was: {errors[0]}" if errors else advice
    return (
        f"{job.source()['llm']} gave fewer than {job.count} distinct usable lines for {names}. {cause}. "
        f"What it gave is kept in {job.path(store)}: run again to top up, or add lines there"
    )
