"""What the commands share: options, messages and progress."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cathgym.errors import UserError

ENV_HELP = "CathTrack-Phantom-v0, CathTrack-Arch-v0 or CathTrack-Stroke-v0."
POLICY_HELP = (
    "A run folder; bundled, scripted, catheter-only, push or random; "
    "FILE.py:NAME or module:NAME; or a Stable-Baselines3 .zip. "
    "A .zip is a pickle, and so runs code: use only one that you trust."
)
VECNORMALIZE_HELP = "The VecNormalize file of a .zip, which is a pickle too; or none."
OWN = "the run's own, or else the phantom"
# Arguments of evaluate and study, which --set must not be mistaken for.
NOT_SETTINGS = {"policy", "policies", "env", "episodes", "seed", "out", "videos", "vecnormalize", "only", "trackers"}
NOT_SETTINGS |= {"workers", "scheduler", "progress"}

EnvId = Annotated[str | None, Option("--env", help=ENV_HELP, show_default=OWN)]
Policy = Annotated[str, Argument(help=POLICY_HELP)]
VecNormalize = Annotated[str | None, Option(metavar="FILE", help=VECNORMALIZE_HELP)]
Episodes = Annotated[int, Option(min=1, max=1_000_000)]
Seed = Annotated[int, Option(min=0, max=2**30 - 1)]
Observation = Annotated[str | None, Option(help="tracked, true or noisy.")]
Engine = Annotated[str | None, Option(help="pymunk or rod.")]
Imaging = Annotated[str | None, Option(help="fluoro or camera.")]
Scenario = Annotated[
    list[str] | None, Option(help="A scenario file, in place of the usual anatomy. A folder, or several, is a cohort.")
]
Noise = Annotated[str | None, Option(help="fitted, a preset such as g2-segformer-2, or a file.")]
Segmenter = Annotated[
    str | None, Option(help="A segmenter's folder, an .onnx file, or FILE.py:NAME.", show_default="bundled")
]
Tracker = Annotated[
    str | None, Option(help="Your own tracker, as FILE.py:NAME or module:NAME.", show_default="bundled")
]
Set = Annotated[list[str] | None, Option("--set", help="Any other setting of the environment, as NAME=JSON.")]
Workers = Annotated[int | None, Option(min=1, max=1024, help="Processes.", show_default="all cores")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler whose workers share these files.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Entry = Annotated[str | None, Option(help="bottom, top, left, right or X,Y.", show_default="inferred")]
Roi = Annotated[str | None, Option(metavar="L,T,R,B", help="Where to look: left, top, right and bottom in pixels.")]
Expect = Annotated[
    str | None, Option(help="Which devices there are: both, guidewire or catheter.", show_default="inferred")
]
MmPerPx = Annotated[float | None, Option(help="The image's scale.")]
Preset = Annotated[str, Option(help="default, or paper for the paper's post-processing.")]


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def say(message: str) -> None:
    print(message, file=sys.stderr)


def say_notes(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        say(f"note: {note}")


def env_settings(extra: list[str] | None, **given: Any) -> dict[str, Any]:
    """The flags that were given, as keyword arguments of an environment."""
    settings = {name: value for name, value in given.items() if value is not None}
    if len(settings.get("scenario", ())) == 1:
        settings["scenario"] = settings["scenario"][0]
    for item in extra or []:
        name, _, value = item.partition("=")
        if name in NOT_SETTINGS:
            raise UserError(f"--set {item!r}: {name} is not a setting of the environment")
        try:
            settings[name] = json.loads(value)
        except ValueError:
            raise UserError(f"--set {item!r} is not NAME=JSON, such as devices=1 or phase='\"clot\"'") from None
    return {"observation": "noisy"} | settings if "noise" in settings else settings


def print_evaluation(summary: dict[str, Any], as_json: bool = False) -> None:
    if as_json:
        return print(json.dumps(summary))
    print(
        f"{summary['policy']}: {summary['success_rate']:.1%} success in {summary['episodes']} episodes "
        f"(95% interval {summary['ci_low']:.1%} to {summary['ci_high']:.1%}; {summary['observation']}, "
        f"{summary['engine']}, {summary['imaging']})"
    )
    tracking = "".join(f", {name} {summary[name]}" for name in ("tracker", "segmenter") if summary.get(name))
    print(f"in {summary['env']}, scenario {summary['scenario']}{tracking}")
    if "safe_success_rate" in summary:
        safely = f"{summary['safe_success_rate']:.1%} success under 1.5 N"
        print(f"mean peak tip force {summary['tip_force_n']:.2f} N; {safely}")
    if "wire_error_mm" in summary and summary["observation"] not in ("true", "frames"):
        catheter = "" if summary["catheter_error_mm"] is None else f", catheter {summary['catheter_error_mm']:.2f} mm"
        print(f"mean tip error: guidewire {summary['wire_error_mm']:.2f} mm{catheter}")


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float | None], None]]:
    """Yields a function of the amount done and the total. The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
