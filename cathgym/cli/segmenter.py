"""segmenter adapt, train, judge, evaluate and label."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cathgym.cli import console as c
from cathgym.errors import UserError

app = c.group("Train, score and label for a segmenter.")
Backgrounds = Annotated[Path | None, Option(help="A folder of real X-ray pictures to put behind drawn devices.")]
Catheters = Annotated[Path | None, Option(help="A CSV file of real catheters' centrelines in those pictures.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
FINE_TUNING = {"steps": 2000, "learning_rate": 1e-3}


@app.command()
def adapt(
    sources: Annotated[list[str], Argument(metavar="INPUT...", help="Videos, folders or DICOM files of one look.")],
    out: Annotated[Path, Option(help="A new folder, for the segmenter and its before-and-after sheet.")],
    entry: c.Entry = None,
    roi: c.Roi = None,
    expect: c.Expect = None,
    mm_per_px: c.MmPerPx = None,
    segmenter: Annotated[str, Option(help="The segmenter to start from.")] = "bundled",
    minutes: Annotated[float, Option(min=0.01, max=1440, help="Of training. The rest takes one or two more.")] = 2.5,
    seed: c.Seed = 0,
    device: Device = "auto",
) -> None:
    """Fine-tune on your own footage, with no labels."""
    from cathgym.imaging.synthetic.overdrawn import overdrawn
    from cathgym.imaging.synthetic.samples import synthetic_sample
    from cathgym.storage.folders import new_folder
    from cathgym.trackers.io.sources import Source
    from cathgym.trackers.learning.adapting import SHEET, adapt_segmenter
    from cathgym.trackers.learning.footage import read_footage
    from cathgym.trackers.learning.training import Plan

    opened = [Source(source, mm_per_px=mm_per_px) for source in sources]
    plan = Plan(minutes=minutes, learning_rate=FINE_TUNING["learning_rate"], crop_px=96, init=segmenter, seed=seed)
    with new_folder(out), c.progress("adapting") as advance:
        clips = read_footage(opened, entry, roi, expect, mm_per_px)
        done = adapt_segmenter(clips, out, plan, overdrawn, synthetic_sample, device, lambda done, _: advance(done, 1))
    c.say_notes(note for footage in opened for note in footage.notes)
    print(f"read {done.frames} frames, and took {done.examples} from steady tracks as examples")
    print(f"missed or wrong in {done.checks} held-out checks: {done.errors_before} before, {done.errors_after} after")
    print(f"tips of steady tracks that are followed: {done.followed_before} before, {done.followed_after} after")
    if done.kept:
        print(f"wrote {out}: look at {out / SHEET}, then track with --segmenter {out}")
    else:
        print(f"adapting did not help, so {out} holds the segmenter that it started from")


@app.command()
def train(
    data: Annotated[str, Argument(help="synthetic, synthetic-bench, or a folder of labelled frames.")] = "synthetic",
    out: Annotated[Path, Option(help="The folder to write. The same command resumes a stopped run.")] = Path(
        "segmenter"
    ),
    arch: Annotated[str, Option(help="compact, unet, unet-transformer, or segformer-b0 to -b5.")] = "compact",
    classes: Annotated[int | None, Option(min=2, max=3, show_default="as the labels allow")] = None,
    init: Annotated[str | None, Option(help="A segmenter to fine-tune, such as bundled.")] = None,
    recipe: Annotated[str | None, Option(help="cathtrack or paper.", show_default="paper for its networks")] = None,
    steps: Annotated[int | None, Option(min=1, show_default="20000, or 2000 with --init")] = None,
    minutes: Annotated[float | None, Option(min=0.01, help="A time budget, in place of --steps.")] = None,
    learning_rate: Annotated[float | None, Option(min=1e-7, max=1)] = None,
    batch: Annotated[int | None, Option(min=2, max=1024, show_default="16, or 8 for SegFormer")] = None,
    crop_px: Annotated[int, Option(max=2048)] = 128,
    base_channels: Annotated[int, Option(min=8, max=128, help="Of the paper's U-Nets.")] = 16,
    backgrounds: Backgrounds = None,
    catheters: Catheters = None,
    seed: c.Seed = 0,
    device: Device = "auto",
) -> None:
    """Train a segmenter, or fine-tune one."""
    from cathgym.imaging.backgrounds import list_backgrounds
    from cathgym.imaging.synthetic.samples import SYNTHETIC, synthetic_data
    from cathgym.storage.settings import validated
    from cathgym.trackers.learning.datasets import open_dataset
    from cathgym.trackers.learning.splits import picture_digest
    from cathgym.trackers.learning.training import Inputs, Plan, train_segmenter
    from cathgym.trackers.segmentation.manifest import SegmenterManifest, segmenter_folder

    if catheters and not backgrounds:
        raise UserError("--catheters are centrelines in the pictures of --backgrounds: give that too")
    files = {"folder of backgrounds": [each.path for each in list_backgrounds(backgrounds)]} if backgrounds else {}
    files |= {"table of catheters": [catheters]} if catheters else {}
    if data in SYNTHETIC:
        source, labelled, inputs = synthetic_data(data, backgrounds, catheters), 3, Inputs(files)
    else:
        dataset = open_dataset(Path(data))
        rehearsal = synthetic_data("synthetic", backgrounds, catheters) if init or backgrounds else None
        source, labelled = dataset.as_data(rehearsal), dataset.classes
        used = [item for part in dataset.split() for item in part.items]
        files["data"] = list(dict.fromkeys(file for item in used for file in item.files))
        inputs = Inputs(files, [picture_digest(item) for item in used])
        for note in dataset.notes:
            c.say(f"note: {note}")
    if (classes or 2) > labelled:
        raise UserError(f"the labels in {data} do not tell catheter from guidewire: use --classes 2")
    fields = {"architecture": arch, "classes": classes or labelled, "base_channels": base_channels}
    if init:
        fields = SegmenterManifest.read(segmenter_folder(init)).model_dump()
        if fields["architecture"] == "compact":  # its layers are the same for both class counts
            fields["classes"] = classes or labelled
    manifest = validated(SegmenterManifest, fields, "segmenter train")
    given = {
        "steps": steps,
        "minutes": minutes,
        "learning_rate": learning_rate,
        "batch": batch,
        "recipe": recipe,
    }
    plan: dict[str, Any] = {
        "recipe": "cathtrack" if manifest.architecture == "compact" else "paper",
        "batch": 8 if "segformer" in manifest.architecture else 16,
        **(FINE_TUNING if init else {}),
        **{name: value for name, value in given.items() if value is not None},
    }
    with c.progress("training") as advance:
        trained = train_segmenter(
            source,
            out,
            manifest,
            Plan(**plan, crop_px=crop_px, init=init, seed=seed),
            device,
            lambda done, _: advance(done, 1),
            inputs,
        )
    print(
        f"wrote {out}: validation loss {trained.training['validation_loss']} at step {trained.training['steps_done']}"
    )


@app.command()
def judge(
    segmenter: Annotated[Path, Argument(help="A folder from 'segmenter train'. Its judge.json is written anew.")],
    backgrounds: Backgrounds = None,
    catheters: Catheters = None,
    clips: Annotated[int, Option(min=20, max=1_000_000, help="How many drawn clips to track.")] = 4000,
    workers: c.Workers = None,
) -> None:
    """Fit the weights that turn a segmenter's candidates into tips and probabilities."""
    from cathgym.agents.evaluation.footage import judging_clip
    from cathgym.agents.parallel import run_tasks
    from cathgym.imaging.backgrounds import list_backgrounds
    from cathgym.imaging.synthetic.real_catheters import read_catheters
    from cathgym.trackers.learning.judging import fit_judge
    from cathgym.trackers.tips.judge import JUDGE

    pictures = list_backgrounds(backgrounds) if backgrounds else ()
    real = read_catheters(catheters, pictures) if catheters else []
    described = f"drawn and simulated clips, on {len(pictures)} real backgrounds, with {len(real)} real catheters"
    with c.progress("fitting") as advance:

        def run(function: Any, tasks: list[Any]) -> Iterator[tuple[int, Any]]:
            for done, result in enumerate(run_tasks(function, tasks, workers), 1):
                advance(done, len(tasks))
                yield result

        fit_judge(segmenter, partial(judging_clip, backgrounds=pictures, catheters=real), clips, described, run)
    print(f"wrote {segmenter / JUDGE}")


@app.command()
def evaluate(
    segmenter: Annotated[str, Argument(help="bundled, a folder, an .onnx file, or FILE.py:NAME.")] = "bundled",
    data: Annotated[str, Option(help="synthetic, or a folder of labelled frames.")] = "synthetic",
    episodes: Annotated[int, Option(min=1, help="Of synthetic sequences.")] = 20,
    seed: c.Seed = 0,
    entry: c.Entry = None,
    mm_per_px: c.MmPerPx = None,
    preset: c.Preset = "default",
    held_out: Annotated[bool, Option("--held-out", help="Only frames that neither trained nor validated it.")] = False,
    as_json: c.Json = False,
) -> None:
    """Score masks, tips and speed."""
    from cathgym.agents.evaluation.footage import simulated_footage
    from cathgym.imaging.viewport import DEFAULT_MM_PER_PX
    from cathgym.trackers.learning.datasets import open_dataset
    from cathgym.trackers.learning.metrics import score_tracker, stills
    from cathgym.trackers.learning.splits import frames_used
    from cathgym.trackers.segmentation.manifest import ONNX, segmenter_folder
    from cathgym.trackers.tracker import Tracker

    if data == "synthetic":
        scale = mm_per_px or DEFAULT_MM_PER_PX
        footage = simulated_footage(range(seed, seed + episodes), mm_per_px=scale)
        scores = score_tracker(Tracker(None, scale, segmenter, preset=preset), footage, masks_every=10)
    else:
        dataset, tracker = open_dataset(Path(data)), Tracker(entry, mm_per_px, segmenter, preset=preset)
        folder = Path(segmenter).parent if Path(segmenter).name == ONNX else segmenter_folder(segmenter)
        items = dataset.held_out(frames_used(folder)) if held_out else dataset.items
        scores = score_tracker(tracker, stills((item.load() for item in items), tracker.entry))
    if as_json:
        return print(json.dumps(scores))
    print(", ".join(f"{name} {value}" for name, value in scores.items() if not isinstance(value, dict)))
    for device, tips in scores.items():
        if isinstance(tips, dict):
            print(f"{device}: " + ", ".join(f"{name} {value:g}" for name, value in tips.items() if value is not None))


@app.command()
def label(
    source: Annotated[str, Argument(metavar="INPUT", help="A video, folder or DICOM file.")],
    out: Annotated[Path, Option(help="A new folder, to open in labelme.")],
    count: Annotated[int, Option(min=1, max=2000, help="How many frames to pick.")] = 50,
    entry: c.Entry = None,
    mm_per_px: c.MmPerPx = None,
    segmenter: c.Segmenter = None,
) -> None:
    """Pick uncertain and varied frames, and pre-fill their labels."""
    from cathgym.trackers.io.sources import Source
    from cathgym.trackers.learning.labelling import write_labels
    from cathgym.trackers.tracker import Tracker

    footage = Source(source, mm_per_px=mm_per_px)
    written = write_labels(footage, Tracker(entry, mm_per_px, segmenter or "bundled"), out, count)
    c.say_notes(footage.notes)
    print(f"wrote {len(written)} model-labelled frames to {out}: correct them in labelme, then run 'segmenter train'")
