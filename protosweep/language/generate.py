"""Fill text banks: ask, clean, deduplicate, top up with new seeds, then fail naming what is short."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from protosweep.errors import WorkError, listing
from protosweep.language.bank import TextBank
from protosweep.language.engines import EngineChoice, split_name
from protosweep.language.parsers import distinct, is_refusal, parse_list, parse_sample, without_reasoning
from protosweep.language.requests import Engine, Reply, Request
from protosweep.spec import Describe
from protosweep.store import Store
from protosweep.system.files import derive_seed, digest, file_digest
from protosweep.system.progress import progress

PATIENCE = 4  # a subject may take this many times the calls that a perfect model would need, plus as many
FILTER_ROUNDS = 6
TASKS_PER_BATCH = 8
VLLM_CALLS_PER_BATCH = 512
SLOW_WRITE_SECONDS = 0.5

Filter = Callable[[list[str]], list[str]]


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
    keep: Filter = field(default=list)
    words: Mapping[str, str] = field(default_factory=dict)  # for subjects whose names are ids

    def fill_here(self, store: Store, options: Describe, has_gpu: bool) -> None:
        """Fill its bank without Ray. The engine has gone when this returns, so that training can have its memory."""
        gpu = 1 if options.gpu is None else options.gpu

        def pool(llm: str, tasks: list[Task], filters: list[Filter]) -> Iterator[list[Task]]:
            choice = EngineChoice.of(llm, options.options, options.endpoint).settled(gpu if has_gpu else 0)
            engine = engines.enter_context(closing(choice.start(store)))
            for own in in_batches(tasks, choice.engine, options.batch):
                yield work(engine, own, filters)

        with ExitStack() as engines:
            fill_banks([self], store, pool)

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
    """One subject's work, which any worker can do alone.

    Each goal is a job's number and the count of lines that its filter must leave. `wanted` is the number of lines,
    before filtering, that should meet them all.
    """

    bank: str
    recipe: Recipe
    subject: Subject
    lines: list[str]
    asked: int
    goals: list[tuple[int, int]] = field(default_factory=list)
    wanted: int = 0
    replies: list[dict[str, Any]] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Task":
        fields = json.loads(text)
        subject = Subject(**fields["subject"] | {"prompts": tuple(fields["subject"]["prompts"])})
        return cls(**fields | {"recipe": Recipe(**fields["recipe"]), "subject": subject})

    def aim(self, filters: Sequence[Filter]) -> None:
        self.wanted = len(self.lines)
        for job, count in self.goals:
            kept = len(filters[job](self.lines))
            # A filter drops more as it has more to compare with, so ask for more than it has dropped so far.
            kept_share = max((kept + 1) / (len(self.lines) + 1), 0.4)
            self.wanted = max(self.wanted, len(self.lines) + math.ceil((count - kept) / kept_share**2))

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
        reply = _only_the_answer(reply)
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


def _only_the_answer(reply: Reply) -> Reply:
    """The reply without reasoning, and with an error where it holds no answer."""
    reply = replace(reply, text=without_reasoning(reply.text))
    if is_refusal(reply.text):
        return replace(reply, text="", error=f"the model refused: {' '.join(reply.text.split())[:200]}")
    if reply.cut_off and not reply.text.strip() and not reply.error:
        return replace(reply, error="the model spent all its tokens on reasoning, so choose one that answers at once")
    return reply


def work(engine: Engine, tasks: list[Task], filters: Sequence[Filter]) -> list[Task]:
    """Ask until each task's goals are met, or the model fails it. The filters run here, so the engine starts once."""
    going = tasks
    for _ in range(FILTER_ROUNDS):
        for task in going:
            task.aim(filters)
        going = [task for task in going if task.calls_needed()]
        _ask_for_what_is_short(engine, going)
        # Another round helps only when the model delivered, and a filter then takes lines away.
        going = [task for task in going if not task.calls_needed()]
    return tasks


def _ask_for_what_is_short(engine: Engine, tasks: Sequence[Task]) -> None:
    last_calls = [task.asked + PATIENCE * (task.calls_needed() + 1) for task in tasks]
    while True:
        calls = [
            (task, task.request(task.asked + extra))
            for task, last in zip(tasks, last_calls, strict=True)
            for extra in range(min(task.calls_needed(), last - task.asked))
        ]
        if not calls:
            return
        for (task, request), reply in zip(calls, engine.generate([request for _, request in calls]), strict=True):
            task.take(request, reply)


def in_batches(tasks: list[Task], engine: str, size: int | None, workers: int = 1) -> list[list[Task]]:
    """What an engine takes at once. vLLM is fast only with hundreds of calls. Few tasks are shared out evenly."""
    if size is None and engine == "vllm":
        calls_a_task = sum(task.calls_needed() for task in tasks) / len(tasks)
        size = math.ceil(VLLM_CALLS_PER_BATCH / calls_a_task)
    size = min(size or TASKS_PER_BATCH, math.ceil(len(tasks) / workers))
    return [tasks[start : start + size] for start in range(0, len(tasks), size)]


Pool = Callable[[str, list[Task], list[Filter]], Iterable[list[Task]]]


def fill_banks(jobs: Sequence[TextJob], store: Store, pool: Pool) -> None:
    """`pool(llm, tasks, filters)` does the tasks in batches, in any order. Each batch is saved as it comes back."""
    jobs = [job for job in jobs if job.shortfalls(store)]
    with ExitStack() as locks:
        for name in sorted({job.path(store).stem for job in jobs}):
            locks.enter_context(store.lock(f"bank-{name}"))
        banks = {str(job.path(store)): job.bank(store) for job in jobs}
        tasks, filters = _tasks(jobs, banks, store), [job.keep for job in jobs]
        for task in tasks:
            task.aim(filters)
        for llm in dict.fromkeys(task.recipe.llm for task in tasks):
            own = [task for task in tasks if task.recipe.llm == llm]
            with progress(f"Generating text with {split_name(llm)[1]}", len(own)) as advance, _saving(banks) as save:
                for batch in pool(llm, own, filters):
                    save(batch)
                    advance(len(batch))
    for job in jobs:
        if short := job.shortfalls(store):
            raise WorkError(_shortfall_message(job, short, store))


@contextmanager
def _saving(banks: dict[str, TextBank]) -> Iterator[Callable[[list[Task]], None]]:
    """A bank is written whole, so one that has grown slow to write is written less often, and at the end."""
    unsaved: set[str] = set()
    next_write = 0.0

    def write() -> None:
        nonlocal next_write
        started = time.monotonic()
        while unsaved:
            path = unsaved.pop()
            banks[path].write(Path(path))
        if (took := time.monotonic() - started) > SLOW_WRITE_SECONDS:
            next_write = started + 10 * took

    def save(tasks: list[Task]) -> None:
        for task in tasks:
            banks[task.bank].texts.setdefault(task.subject.kind, {})[task.subject.name] = task.lines
            banks[task.bank].replies += task.replies
            unsaved.add(task.bank)
        if time.monotonic() >= next_write:
            write()

    try:
        yield save
    finally:
        write()


def _tasks(jobs: Sequence[TextJob], banks: dict[str, TextBank], store: Store) -> list[Task]:
    tasks: dict[tuple[str, Subject], Task] = {}
    for number, job in enumerate(jobs):
        path = str(job.path(store))
        asked = Counter((reply.get("kind"), reply.get("name")) for reply in banks[path].replies)
        for subject in job.shortfalls(store):
            fresh = Task(path, job.recipe, subject, _stored(banks[path], subject), asked[subject.kind, subject.name])
            tasks.setdefault((path, subject), fresh).goals.append((number, job.count))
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
