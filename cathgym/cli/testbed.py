"""testbed board, calibrate, check, run and virtual."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Exit, Option

from cathgym.cli import console as c
from cathgym.errors import UserError
from cathgym.storage.claims import check_output, free_name
from cathgym.storage.output import replacing, write_whole

STOPPED = 3  # the exit status
REGISTRATION = "calibration overlay"  # the kind that its file is marked as
BOARD_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pdf")  # those that hold a print size
BOARD_SQUARE_PX, MM_PER_INCH = 240, 25.4
MOSTLY_HELD = 0.25  # the share of steps from which a limit gets a note

app = c.group("Run a policy on a camera and a robot.")
SquareMm = Annotated[float, Option(min=1, max=200, help="The side of the board's squares, as printed.")]
Squares = Annotated[tuple[int, int], Option(min=4, max=20, help="The board's squares, across and down.")]
Config = Annotated[Path | None, Option(help="The testbed's TOML file.")]
Virtual = Annotated[bool, Option("--virtual", help="Start the virtual testbed, and use that.")]


def _testbed(
    stack: ExitStack, config: Path | None, virtual: bool, folder: Path | None = None, devices: int = 2
) -> tuple[str, Any]:
    """The testbed's file, and the virtual testbed if that is the one."""
    from cathgym.testbed.virtual.client import VirtualTestbed

    if virtual == (config is not None):
        raise UserError("give either --config FILE or --virtual")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop the robot as Ctrl-C does
    stack.callback(signal.signal, signal.SIGTERM, previous)
    if config:
        return str(config), None
    folder = folder or Path(stack.enter_context(TemporaryDirectory()))
    from cathgym.storage.folders import locked  # slow to import, and --help does not need it

    stack.enter_context(locked(folder))
    rig = stack.enter_context(closing(VirtualTestbed(folder, devices)))
    return str(rig.config), rig


@contextmanager
def _reporting_stops() -> Iterator[None]:
    from cathgym.testbed.drivers.robot import RobotFault, RobotStopped

    try:
        yield
    except (RobotFault, RobotStopped) as stop:
        c.say(f"stopped: {'robot fault: ' * isinstance(stop, RobotFault)}{stop}")
        raise Exit(STOPPED) from None


@app.command()
def board(out: Path = Path("board.png"), square_mm: SquareMm = 20, squares: Squares = (10, 10)) -> None:
    """Write a ChArUco board to print at 100%."""
    from PIL import Image

    from cathgym.testbed.camera_fit import Board

    check_output(out)
    if out.suffix.lower() not in BOARD_SUFFIXES:
        raise UserError(f"{out} must end in one of {', '.join(BOARD_SUFFIXES)}")
    with replacing(out) as draft:
        dpi = BOARD_SQUARE_PX * MM_PER_INCH / square_mm
        Image.fromarray(Board(square_mm, squares).picture(BOARD_SQUARE_PX)).save(draft, dpi=(dpi, dpi))
    print(f"wrote {out}: print it, then measure a square and pass that as --square-mm")


@app.command()
def calibrate(
    source: Annotated[str, Argument(metavar="INPUT", help="A picture of the phantom, or its camera.")],
    points: Annotated[Path, Option(help="A CSV of landmarks: x_px, y_px, and the scenario's x_mm, y_mm.")],
    out: Annotated[Path, Option(help="The TOML file to write; a picture goes beside it.")] = Path("calibration.toml"),
    board: Annotated[str | None, Option(help="A picture of the board lying in the phantom's plane.")] = None,
    square_mm: SquareMm = 20,
    squares: Squares = (10, 10),
    scenario: Annotated[str, Option(help="The scenario whose walls are drawn on the picture.")] = "phantom",
) -> None:
    """Map the camera's pixels to the scenario's millimetres."""
    import numpy as np
    from PIL import Image

    from cathgym.scenarios import load_scenario
    from cathgym.storage.csv import read_table
    from cathgym.testbed import camera_fit
    from cathgym.trackers.io.sources import first_image

    names, inputs = ("x_px", "y_px", "x_mm", "y_mm"), (source, points, board, scenario)
    check_output(out, inputs=inputs)
    picture = free_name(out.with_suffix(".png"), "-overlay", REGISTRATION, inputs)
    table = np.array([[row.number(name) for name in names] for row in read_table(points, names)])
    frame, pattern = first_image(source), camera_fit.Board(square_mm, squares)
    calibration = camera_fit.calibrate(
        frame, table[:, :2], table[:, 2:], first_image(board) if board else None, pattern
    )
    overlay = camera_fit.draw_registration(frame, calibration, load_scenario(scenario), table[:, :2])
    with replacing(picture, REGISTRATION) as draft:
        Image.fromarray(overlay).save(draft)
    write_whole(out, calibration.toml())  # last, since a command that finds it will not run again
    exact = " (this many points always fit exactly)" if not board and len(table) in (2, 4) else ""
    scale = calibration.mm_per_px(table[:, :2].mean(axis=0))
    print(f"scale {scale:.4f} mm/px, residual {calibration.residual_mm:.2f} mm{exact}")
    print(f"wrote {out}; check in {picture} that the walls lie on the phantom's")


@app.command()
def check(
    config: Config = None,
    virtual: Virtual = False,
    move: Annotated[bool, Option("--move", help="Also move each axis, by 8 mm or just over a turn, and back.")] = False,
    out: Annotated[Path | None, Option(help="A TOML file to write, for 'train --testbed'.")] = None,
    tracker: c.Tracker = None,
    segmenter: c.Segmenter = None,
) -> None:
    """Measure the camera, the tracking and, with --move, each axis and the latency."""
    import tomlkit

    from cathgym.testbed.diagnostics import check_testbed
    from cathgym.testbed.supervisor import make_testbed

    if out:
        check_output(out)
    with _reporting_stops(), ExitStack() as stack:
        tracking = c.env_settings(None, tracker=tracker, segmenter=segmenter)
        env = stack.enter_context(closing(make_testbed(config=_testbed(stack, config, virtual)[0], **tracking)))
        findings = check_testbed(env, move, c.say)
    text = tomlkit.dumps(findings.model_dump(exclude_none=True))
    print(text, end="")
    for axis in findings.axes:
        if abs(axis.gain - 1) > 0.25:
            c.say(f"note: the {axis.name} has a gain of {axis.gain:g}: divide its entry in robot.scales by that")
    if out:
        write_whole(out, text)


@app.command()
def run(
    policy: c.Policy,
    config: Config = None,
    virtual: Virtual = False,
    episodes: c.Episodes = 1,
    seed: c.Seed = 0,
    target: Annotated[tuple[str, float] | None, Option(help="A branch, and mm along it.", show_default="drawn")] = None,
    home: Annotated[bool, Option("--home", help="Pull the devices back between episodes.")] = False,
    out: Annotated[Path, Option(help="With --virtual: the folder for its files and recordings.")] = Path(
        "runs/virtual"
    ),
    view: Annotated[bool, Option("--view", help="Serve the overlay live, for a browser on this machine.")] = False,
    vecnormalize: c.VecNormalize = None,
    tracker: c.Tracker = None,
    segmenter: c.Segmenter = None,
    as_json: c.Json = False,
) -> None:
    """Drive the robot with a policy. Every episode is recorded."""
    from cathgym.agents.evaluation.testbed import run_trials
    from cathgym.agents.policies import load_policy
    from cathgym.trackers.io.live_view import LiveView

    agent = load_policy(policy, vecnormalize=vecnormalize)
    if episodes > 1 and not (home or virtual):
        raise UserError("between episodes the robot must pull the devices back: allow that with --home")
    with _reporting_stops(), ExitStack() as stack:
        path, rig = _testbed(stack, config, virtual, out, agent.env_settings.get("devices", 2))
        live_view = stack.enter_context(closing(LiveView())) if view else None
        if live_view:
            c.say(f"live view: {live_view.url}")
        summary = run_trials(
            agent,
            path,
            range(seed, seed + episodes),
            rig,
            target,
            home,
            live_view.show if live_view else None,
            policy,
            **c.env_settings(None, tracker=tracker, segmenter=segmenter),
        )
    c.print_evaluation(summary | {"policy": policy}, as_json)
    if not as_json:
        judge = "the virtual truth" if virtual else "the tracker"
        print(f"success was judged by {judge}; recorded in {Path(summary['recordings'][0]).parent}")
    for reason, share in summary["held"].items():
        if share > MOSTLY_HELD:
            c.say(f"note: {share:.0%} of the actions were held back, {reason}")
    for stop in summary["stops"]:
        c.say(f"stopped: {stop['reason']}")
    if summary["stops"] and not virtual:
        raise Exit(STOPPED)


@app.command()
def virtual(
    out: Annotated[Path, Option(help="The folder for its files.")] = Path("runs/virtual"), seed: c.Seed = 0
) -> None:
    """Play a camera and a Grbl robot in real time, until Ctrl-C."""
    with ExitStack() as stack:
        config, rig = _testbed(stack, None, True, out)
        rig.place(seed)
        print(f"running: use --config {config}", flush=True)
        while True:
            time.sleep(1)
