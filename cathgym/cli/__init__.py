"""The command line. It parses and calls; heavy libraries load inside the commands."""

import sys
import traceback
from itertools import pairwise
from typing import Annotated

import typer

from cathgym import UserError, __version__
from cathgym.cli import agents, scenario, segmenter, testbed, track
from cathgym.cli.console import group, say

USER_MISTAKE, BAD_USAGE, OUR_FAULT, INTERRUPTED = 1, 2, 70, 130  # exit statuses

app = group("Track catheter and guidewire tips in video, and train agents on them.")
for command in (agents.demo, track.track, agents.train, agents.evaluate, agents.study):
    app.command()(command)
app.add_typer(agents.noise, name="noise")
app.add_typer(segmenter.app, name="segmenter")
app.add_typer(scenario.app, name="scenario")
app.add_typer(testbed.app, name="testbed")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cathgym {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show an error's traceback. It may stand anywhere.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declares the options for the help. `run` reads --debug itself, so that it can also follow a command."""


def _explain(error: Exception, words: list[str]) -> int:
    """Says in one line what went wrong, and returns the exit status."""
    message = " ".join(str(error).split())
    if isinstance(error, UserError | OSError):
        say(f"error: {message}")
        return USER_MISTAKE
    if hasattr(error, "format_message"):  # typer does not export the class of its usage errors
        flags = getattr(getattr(error, "param", None), "opts", ())
        given = [f" (got {value!r})" for flag, value in pairwise(words) if flag in flags]
        if usage := error.format_message():
            say(f"error: {usage}{''.join(given)}")
        return BAD_USAGE
    say(f"internal error: {type(error).__name__}: {message}. This is a fault in CathTrack; --debug shows where")
    return OUR_FAULT


def run(arguments: list[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    given = sys.argv[1:] if arguments is None else arguments
    words = [word for word in given if word != "--debug"]
    try:
        return app(words, prog_name="cathgym", standalone_mode=False) or 0
    except (typer.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except Exception as error:
        if "--debug" in given:
            traceback.print_exc()
        return _explain(error, words)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for names that a locale lacks
    sys.exit(run())
