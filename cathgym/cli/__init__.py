"""The command line. It parses and calls; heavy libraries load inside the commands."""

import sys
from itertools import pairwise

import typer

from cathgym.cli import agents, scenario, segmenter, testbed, track
from cathgym.cli.console import group, say

app = group("Track catheter and guidewire tips in video, and train agents on them.")
for command in (agents.demo, track.track, agents.train, agents.evaluate, agents.study):
    app.command()(command)
app.add_typer(agents.noise, name="noise")
app.add_typer(segmenter.app, name="segmenter")
app.add_typer(scenario.app, name="scenario")
app.add_typer(testbed.app, name="testbed")


def run(arguments: list[str] | None = None) -> int:
    """A user's mistake becomes one line on stderr, and an exit status."""
    try:
        return app(arguments, prog_name="cathgym", standalone_mode=False) or 0
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except (ValueError, OSError) as error:
        say(f"error: {' '.join(str(error).split())}")
        return 1
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer does not export the class of its usage errors
            raise
        if message := error.format_message():
            words = sys.argv[1:] if arguments is None else arguments
            flags = getattr(getattr(error, "param", None), "opts", ())
            given = [f" (got {value!r})" for flag, value in pairwise(words) if flag in flags]
            say(f"error: {message}{''.join(given)}")
        return 2


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for names that a locale lacks
    sys.exit(run())
