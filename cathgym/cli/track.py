"""track."""

from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cathgym.cli import console as c
from cathgym.errors import UserError
from cathgym.storage.claims import Inputs, check_output

OVERLAY = "tracking overlay"  # the kind that its file is marked as
LITTLE_FOUND = 0.5  # the share of frames with no tip from which the command gives advice
NEAR_TIP_PX = 60  # a large frame is reduced, which widens the reach of --tip
ADVICE = {
    "overlay": "--overlay seen.mp4 draws the best rejected path in red dashes",
    "entry": "--entry says where the devices come into view",
    "tip": "--tip X,Y marks the foremost tip in the first frame",
    "roi": "--roi L,T,R,B leaves out clutter",
    "expect": "--expect says which devices there are",
    "reference": "--reference gives a frame of the rig with no device in it",
    "mm-per-px": "--mm-per-px gives the scale",
    "adapt": "'cathgym segmenter adapt' fits the segmenter to this footage",
}


def _advice(blank: int, count: int, given: dict[str, object]) -> str:
    untried = "".join(f"\n  {advice}" for name, advice in ADVICE.items() if not given.get(name))
    return f"note: no tip was found in {blank} of {count} frames. If a device is in view, these may help:{untried}"


def _check_outputs(out: Path, overlay: Path | None, inputs: Inputs) -> None:
    from cathgym.storage.growing import is_stream
    from cathgym.trackers.io.writers import check_movie_name, is_tips_table

    if overlay:
        check_movie_name(overlay)
        check_output(overlay, OVERLAY, inputs)
        if overlay.resolve() == out.resolve():
            raise UserError("--out and --overlay must differ")
    if not is_stream(out):
        check_output(out, is_tips_table, inputs)


def track(
    source: Annotated[str, Argument(metavar="INPUT", help="A video, image, folder, DICOM file, camera number or URL.")],
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("tips.csv"),
    entry: c.Entry = None,
    tip: Annotated[str | None, Option(metavar="X,Y", help="The foremost tip in the first frame.")] = None,
    roi: c.Roi = None,
    expect: c.Expect = None,
    mm_per_px: c.MmPerPx = None,
    overlay: Annotated[Path | None, Option(help="A .mp4, .avi, .mkv, .gif or .png of the tips on the frames.")] = None,
    segmenter: c.Segmenter = None,
    tracker: c.Tracker = None,
    preset: c.Preset = "default",
    reference: Annotated[Path | None, Option(help="A frame of the fixed rig with no device in it.")] = None,
    fps: Annotated[float | None, Option(help="The rate of frames that carry no clock.")] = None,
    frames: Annotated[int | None, Option(min=1, help="Stop after this many.")] = None,
    view: Annotated[bool, Option("--view", help="Serve the overlay live, for a browser on this machine.")] = False,
    d_merge: Annotated[float, Option(min=0, help="Paper preset: px between components that merge.")] = 10,
    a_min: Annotated[float, Option(min=0, help="Paper preset: a component's least area.")] = 10,
    d_max: Annotated[float, Option(min=0, help="Paper preset: px from the tip to a kept component.")] = 30,
) -> None:
    """Track the guidewire's and catheter's tips in footage."""
    import numpy as np

    from cathgym.storage.growing import growing
    from cathgym.trackers.hints import parse_tip
    from cathgym.trackers.io import writers
    from cathgym.trackers.io.live_view import LiveView
    from cathgym.trackers.io.overlay import draw_overlay
    from cathgym.trackers.io.recording import recorded_hints
    from cathgym.trackers.io.sources import Source, first_image
    from cathgym.trackers.loading import load_tracker
    from cathgym.trackers.pipeline import Pipeline
    from cathgym.trackers.tips.paper import PaperThresholds

    footage = Source(source, fps, mm_per_px=mm_per_px)
    scale = footage.mm_per_px
    hints = {"entry": entry, "tip": tip, "roi": roi, "expect": expect}
    given = {
        name: value for name, value in (hints | {"mm_per_px": scale and sum(scale) / 2}).items() if value is not None
    }
    is_ours = tracker in (None, "bundled") and preset == "default"
    loaded = load_tracker(
        tracker,
        **(recorded_hints(Path(source)) if is_ours else {}) | given,
        segmenter=segmenter,
        preset=None if preset == "default" else preset,
        reference=first_image(reference) if reference else None,
        thresholds=PaperThresholds(d_merge, a_min, d_max) if preset == "paper" else None,
    )
    loaded.reset()
    pipeline, found, count, blank = Pipeline(islice(footage, frames), loaded, footage.live), [0, 0], 0, 0
    with ExitStack() as stack:
        results = stack.enter_context(closing(iter(pipeline)))  # type: ignore[type-var]
        first = next(results)  # nothing is written until the input has given a result
        if tip and not (np.linalg.norm(first[1].points_px[:, 0] - parse_tip(tip), axis=1) < NEAR_TIP_PX).any():
            c.say(f"note: no device ends near --tip {tip}, so it was not used")
        inputs = (source, reference)
        _check_outputs(out, overlay, inputs)
        lines = stack.enter_context(growing(out, writers.is_tips_table, inputs))
        table = writers.TipsTable(lines, scale)
        movie = overlay and stack.enter_context(writers.filming(overlay, OVERLAY, inputs))
        live_view = stack.enter_context(closing(LiveView())) if view else None
        if live_view:
            c.say(f"live view: {live_view.url}")
        advance = stack.enter_context(c.progress("tracking"))
        try:
            for frame, result in chain([first], results):
                table.add(frame, result)
                count, found, blank = count + 1, found + result.found, blank + (not result.found.any())
                advance(count, frames or footage.count)
                if movie or live_view:
                    image = draw_overlay(frame.image, result)
                    if movie:
                        movie.add(image, frame.time_s)
                    if live_view:
                        live_view.show(image)
        except UserError as error:
            raise UserError(f"{error}. The {count} frames before it are in {lines.path}") from error
        except KeyboardInterrupt:
            if not footage.live:  # for a camera, Ctrl-C is the normal end
                c.say(f"stopped: {count} frames are in {lines.path}")
                raise
    c.say_notes(footage.notes)
    if blank > LITTLE_FOUND * count and tracker in (None, "bundled"):
        c.say(_advice(blank, count, hints | {"mm-per-px": scale, "reference": reference, "overlay": overlay}))
    print(f"wrote {out}: {count} frames, guidewire found in {found[0]}, catheter in {found[1]}")
    stages = ", ".join(f"{name} {ms['mean']:.1f} ({ms['p95']:.1f})" for name, ms in pipeline.latency_ms().items())
    print(f"latency in ms, mean (95th percentile): {stages}")
