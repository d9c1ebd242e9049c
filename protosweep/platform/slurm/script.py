"""The batch script of a sweep, and its submission."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from protosweep.errors import InputError, WorkError

WARNING_SECONDS = 120
# Slurm may send its warning a minute early, so a shorter job would be requeued before it had started.
MIN_SECONDS = WARNING_SECONDS + 180
MAX_REQUEUES = 100

SCRIPT = """#!/bin/bash
#SBATCH --job-name={name}
#SBATCH --output={name}-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --signal=B:USR1@{warning}
{options}
cd {folder} || exit 2
export PROTOSWEEP_HOME={home}
unset RAY_ADDRESS  # the sweep starts a Ray of its own, on the nodes of this job

before_the_time_limit() {{
  {protosweep} stop -- {name}
  if [ "${{SLURM_RESTART_COUNT:-0}}" -lt {requeues} ]; then
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "This job has been requeued {requeues} times: submit it again to go on." >&2
  fi
}}
trap before_the_time_limit USR1
trap : TERM  # scancel signals the sweep too, which needs a moment for its report

{protosweep} sweep -- {arguments} &
sweep=$!
while kill -0 $sweep 2>/dev/null; do
  wait $sweep  # a signal ends this early
done
wait $sweep
"""


def _option_lines(options: Sequence[str]) -> list[list[str]]:
    """Each option with the values that follow it."""
    lines: list[list[str]] = []
    for word in options:
        if "\n" in word or "\r" in word:
            raise InputError(f"an option for sbatch cannot hold a line break: {word!r}")
        if word.startswith("-"):
            lines.append([word])
        elif lines:
            lines[-1].append(word)
        else:
            raise InputError(f"'{word}' is not an option of sbatch")
    return lines


def _value_of(lines: list[list[str]], long: str, short: str | None = None) -> str | None:
    """The last one given, as in sbatch."""
    pattern = f"(?:--{long}(?:[= ]|$)|-{short} ?)(.*)" if short else f"--{long}(?:[= ]|$)(.*)"
    found = [match[1] for line in lines if (match := re.fullmatch(pattern, " ".join(line)))]
    return found[-1] if found else None


def seconds_in(time: str) -> int | None:
    """Slurm's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. None for anything else, such as UNLIMITED."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)
    if match is None:
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _check(lines: list[list[str]]) -> None:
    limit = seconds_in(_value_of(lines, "time", "t") or "")
    if limit and limit < MIN_SECONDS and _value_of(lines, "signal") is None:
        raise InputError(f"a job stops up to 3 minutes before its time limit: give --time at least {MIN_SECONDS // 60}")
    if _value_of(lines, "array", "a") is not None:
        raise InputError("--array would start several drivers on one sweep: ask for more cores or nodes instead")
    if _value_of(lines, "wrap") is not None:
        raise InputError("--wrap would take the sweep's place: use --print, and edit the script")


def batch_script(name: str, arguments: Sequence[str], home: Path, options: Sequence[str]) -> str:
    """`arguments` are the spec and its overrides. The user's `options` come after ours, and so replace them."""
    lines = _option_lines(options)
    _check(lines)
    return SCRIPT.format(
        name=name,
        warning=WARNING_SECONDS,
        requeues=MAX_REQUEUES,
        options="".join(f"#SBATCH {shlex.join(line)}\n" for line in lines),
        folder=shlex.quote(str(Path.cwd())),
        home=shlex.quote(str(home)),
        protosweep=shlex.join([sys.executable, "-m", "protosweep"]),
        arguments=shlex.join(arguments),
    )


def submit(script: str, options: Sequence[str]) -> str:
    """The job's id. The options are given again, as only those on the command line outrank SBATCH_ variables."""
    if not shutil.which("sbatch"):
        raise InputError("there is no sbatch here: run this on the cluster's login node, or use --print")
    done = subprocess.run(["sbatch", "--parsable", *options], input=script, stdout=subprocess.PIPE, text=True)
    job = done.stdout.strip().partition(";")[0]
    if done.returncode and job:  # under --wait, the status is the job's own
        raise WorkError(f"job {job} ended with status {done.returncode}")
    if done.returncode:
        raise InputError("sbatch refused the job, for the reason that it gave above")
    return job
