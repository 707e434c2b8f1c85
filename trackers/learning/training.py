"""The training loop: resumable, on CPU or CUDA."""

import itertools
import json
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cathgym.errors import UserError
from cathgym.storage.checkpoint import CHECKPOINT, read_checkpoint, write_checkpoint
from cathgym.storage.contents import files_digest, refuse_changed
from cathgym.storage.folders import filling, locked, refuse_other_files
from cathgym.storage.manifest import MANIFEST
from cathgym.storage.output import write_whole
from cathgym.trackers.learning.batches import make_batch
from cathgym.trackers.learning.recipes import RECIPES, Optimiser, compact_loss, softmax_dice_loss
from cathgym.trackers.learning.splits import frames_used, record_frames_used
from cathgym.trackers.segmentation.manifest import WEIGHTS, SegmenterManifest, segmenter_folder
from cathgym.trackers.segmentation.networks import build_network, choose_device, load_network, save_network
from cathgym.trackers.segmentation.preprocess import contrast_features, paper_features
from cathgym.trackers.tips.judge import JUDGE
from cathgym.trackers.types import Data, Sample

CONTENTS = "contents"  # in the manifest: the digests of the inputs, as JSON text
POOL = 2048  # samples held in memory
VALIDATION_CROPS = 128


@dataclass(frozen=True)
class Plan:
    steps: int = 20_000
    minutes: float | None = None  # a time budget, in place of steps
    recipe: str = "cathtrack"
    learning_rate: float | None = None
    batch: int = 16
    crop_px: int = 128
    init: str | None = None  # a segmenter to fine-tune
    seed: int = 0

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise UserError(f"recipe {self.recipe!r} is not one of {', '.join(RECIPES)}")
        if self.crop_px < 64 or self.crop_px % 32:
            raise UserError(f"a crop of {self.crop_px} px must be a multiple of 32, from 64")


@dataclass(frozen=True)
class Inputs:
    """Where the data comes from."""

    files: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # by what a message would call them
    frames: Sequence[str] = ()  # a digest of each labelled picture in use


@dataclass(frozen=True)
class _Job:
    settings: dict[str, Any]
    manifest: SegmenterManifest
    contents: dict[str, str]

    @property
    def described(self) -> list[dict[str, Any]]:
        return [self.settings, self.manifest.model_dump(exclude={"training"})]


def _draws(data: Data, plan: Plan, start: int, rng: np.random.Generator) -> Iterator[list[Sample]]:
    """Batches from a rolling pool. A sample serves about eight times, since making one costs most of a step."""
    fresh = max(plan.batch // 8, 1)
    numbers = itertools.count(((plan.seed + 1) << 32) + start * fresh)  # evaluation uses numbers under 2**32
    pool = deque([data.draw(next(numbers))], maxlen=POOL)
    held = int(np.clip(1e8 / pool[0].mask.size, 2 * plan.batch, POOL))
    pool = deque(pool, maxlen=held)
    pool.extend(data.draw(next(numbers)) for _ in range(2 * plan.batch))
    while True:
        pool.extend(data.draw(next(numbers)) for _ in range(fresh if len(pool) == held else 2 * fresh))
        yield [pool[i] for i in rng.integers(len(pool), size=plan.batch)]


def train_segmenter(
    data: Data,
    out: Path,
    manifest: SegmenterManifest,
    plan: Plan,
    device_name: str = "auto",
    report: Callable[[float, float], None] | None = None,
    inputs: Inputs | None = None,
) -> SegmenterManifest:
    """Train into `out`, keeping the weights with the best validation loss. The same call resumes a stopped run.

    `report` hears the share done and the last validation loss after every step. With `inputs`, a run from other
    contents is refused, and a finished one from the same contents is left as it is.
    """
    device = choose_device(device_name)
    job = _Job({"data": data.name, **asdict(plan)}, manifest, _input_digests(inputs or Inputs(), plan))
    with locked(out):
        if saved := read_checkpoint(out, "job"):
            if saved["job"] != job.described:
                raise UserError(f"{out} holds a stopped run with other settings: repeat them, or choose another --out")
            refuse_changed(saved.get("contents", {}), job.contents, out, "run")
        elif inputs and (finished := _finished(job, out)):
            return finished
        else:
            refuse_other_files(out)
        _learn(data, out, job, plan, device, saved, report)
        used = set(inputs.frames if inputs else ())
        if plan.init:
            used |= frames_used(segmenter_folder(plan.init))
            if (judge := segmenter_folder(plan.init) / JUDGE).is_file():
                write_whole(out / JUDGE, judge.read_bytes())
        if used:
            record_frames_used(out, used)
        (out / CHECKPOINT).unlink()
        return SegmenterManifest.read(out)


def _input_digests(inputs: Inputs, plan: Plan) -> dict[str, str]:
    digests = {name: files_digest(files) for name, files in inputs.files.items()}
    if plan.init:
        SegmenterManifest.read(segmenter_folder(plan.init))  # says what is wrong with a folder that is no segmenter's
        digests["starting segmenter"] = files_digest([segmenter_folder(plan.init) / WEIGHTS])
    return digests


def _finished(job: _Job, out: Path) -> SegmenterManifest | None:
    """The segmenter in `out`, if this job made it."""
    if not (out / MANIFEST).is_file():
        return None
    stored = SegmenterManifest.read(out)
    settings = {name: stored.training.get(name) for name in job.settings}
    if CONTENTS not in stored.training or _Job(settings, stored, {}).described != job.described:
        return None
    refuse_changed(json.loads(str(stored.training[CONTENTS])), job.contents, out, "run")
    return stored


def _learn(
    data: Data,
    out: Path,
    job: _Job,
    plan: Plan,
    device: torch.device,
    saved: dict[str, Any] | None,
    report: Callable[[float, float], None] | None,
) -> None:
    manifest = job.manifest
    torch.manual_seed(plan.seed)
    network = build_network(manifest) if plan.init is None else load_network(segmenter_folder(plan.init))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    compact = manifest.architecture == "compact"
    features, criterion = (contrast_features, compact_loss) if compact else (paper_features, softmax_dice_loss)
    recipe = RECIPES[plan.recipe]
    if plan.learning_rate:
        recipe = replace(recipe, learning_rate=plan.learning_rate)
    optimiser = Optimiser(network, recipe, device)
    state = {"step": 0, "seconds": 0.0, "best": math.inf, "stale": 0}
    if saved:
        network.load_state_dict(saved["network"])
        for part, part_state in zip(optimiser.parts, saved["optimiser"], strict=True):
            part.load_state_dict(part_state)
        state = saved["state"]
    # Without native bfloat16, a CPU is far slower in mixed precision.
    mixed = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()

    def loss_of(batch: tuple[np.ndarray, np.ndarray]) -> torch.Tensor:
        inputs, targets = (torch.from_numpy(array).to(device) for array in batch)
        with torch.autocast(device.type, enabled=mixed):
            logits = network(inputs.contiguous(memory_format=torch.channels_last))
        return criterion(logits.float().contiguous(), targets)

    rng = np.random.default_rng(0)
    picks = np.linspace(0, len(data.validation), VALIDATION_CROPS, endpoint=False).astype(int).reshape(-1, 16)
    checks = [make_batch([data.validation[i] for i in row], plan.crop_px, features, rng, False) for row in picks]
    rng = np.random.default_rng([plan.seed, int(state["step"])])
    validate_every = 250 if plan.minutes else min(max(plan.steps // 10, 20), 500)
    distort = plan.recipe == "paper" or not data.varied
    started, validation = time.monotonic() - state["seconds"], state["best"]
    done = state["seconds"] / 60 / plan.minutes if plan.minutes else state["step"] / plan.steps
    for samples in _draws(data, plan, int(state["step"]), rng):
        if done >= 1 or state["stale"] == recipe.patience:
            break
        network.train()
        optimiser.step(loss_of(make_batch(samples, plan.crop_px, features, rng, distort)), min(done, 1))
        state.update(step=state["step"] + 1, seconds=time.monotonic() - started)
        done = state["seconds"] / 60 / plan.minutes if plan.minutes else state["step"] / plan.steps
        if done >= 1 or state["step"] % validate_every == 0:
            network.eval()
            with torch.no_grad():
                validation = float(np.mean([loss_of(batch).item() for batch in checks]))
            if not math.isfinite(validation):
                raise UserError("training diverged: lower --learning-rate")
            state["stale"] += 1
            with filling(out) as draft:
                if validation < state["best"]:
                    state.update(best=validation, stale=0)
                    record = {**job.settings, "steps_done": state["step"], "validation_loss": round(validation, 5)}
                    record[CONTENTS] = json.dumps(job.contents)
                    save_network(network, manifest.model_copy(update={"training": record}), draft)
                learned = {"network": network.state_dict(), "optimiser": [p.state_dict() for p in optimiser.parts]}
                write_checkpoint(draft, {"job": job.described, "contents": job.contents, "state": state, **learned})
        if report:
            report(min(done, 1), validation)
