"""The command line. Exit status 0 is success, 1 is work that failed, and 2 is bad input."""

import atexit
import gc
import io
import os
import shlex
import sys

import typer

from protosweep.cli import data, results, steering, sweeps, upkeep
from protosweep.cli.options import Home
from protosweep.errors import InputError, Interrupted, WorkError, full_disk, needing_the_full_install
from protosweep.system.progress import say

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for commands in (sweeps.app, steering.app, results.app, upkeep.app):
    app.add_typer(commands)
app.add_typer(data.app, name="data")


@app.callback()
def root(context: typer.Context, home: Home = None) -> None:
    """Hyperparameter search and seed-checked results for language-guided vision research."""
    if context.invoked_subcommand not in ("run", "verify"):  # the others import much, and train nothing themselves
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if home:
        os.environ["PROTOSWEEP_HOME"] = str(home.expanduser().resolve())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # tables hold σ and ±, whatever the locale
    try:
        with needing_the_full_install():
            app(prog_name="protosweep")
    except (InputError, WorkError, OSError) as error:
        say(f"Error: {full_disk(error) or error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except (Interrupted, KeyboardInterrupt):
        _say_how_to_go_on()
        sys.exit(130)
    except SystemExit as ending:
        if ending.code == 130:  # typer's answer to Ctrl-C
            _say_how_to_go_on()
        raise


def _say_how_to_go_on() -> None:
    arguments = [argument for argument in sys.argv[1:] if argument != "--restart"]
    say(f"Stopped, and nothing finished is lost. To go on: protosweep {shlex.join(arguments)}")
