"""Kills each command that writes, or fills its disk, at random moments. Are the files whole, and does it resume?

    python benchmarks/interruptions.py [--trials 4] [--only train] [--disk FOLDER]

A moment is one of the command's own operations on files; half of the kills come at a random time instead. A full disk
is a limit on each file's size, or with --disk a small file system of your own, which is filled up. It needs Linux.
"""

import argparse
import csv
import importlib
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import time
import tomllib
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
from PIL import Image
from safetensors.numpy import load_file

from cathgym.agents.training import loop
from cathgym.cli import run
from cathgym.scenarios import load_scenario, scenario_toml
from cathgym.trackers.segmentation.manifest import BUNDLED

FEW = "--workers 1 --scenario ../short.toml"
TRAIN = f"train CathTrack-Phantom-v0 --out run --steps 2048 --episodes 1 {FEW}"
COMMANDS = {
    "track": "track ../frames --out tips.csv --overlay seen.mp4",
    "demo": "demo push --episodes 1 --observation true --engine rod --scenario ../short.toml",
    "train": TRAIN,
    "train seeds": f"{TRAIN} --seeds 2 --steps 64 --episodes 0",
    "evaluate": f"evaluate push --out results --episodes 2 --videos 1 --observation true --engine rod {FEW}",
    "study": f"study push --out study --episodes 1 --only bias {FEW}",
    "noise fit": f"noise fit --out noise.toml --episodes 1 {FEW}",
    "scenario import": "scenario import ../tree.swc --out tree.toml",
    "scenario show": "scenario show ../short.toml",
    "segmenter train": "segmenter train ../labels --out net --steps 21 --batch 2 --crop-px 64",
    "segmenter label": "segmenter label ../frames --out labels --count 3",
    "segmenter adapt": "segmenter adapt ../frames --out net --minutes 0.01",
    "segmenter judge": "segmenter judge net --clips 20 --workers 1",
}
# These refuse to run over a finished output, which the user may have edited.
ONCE = ("noise fit", "scenario import", "segmenter label", "segmenter adapt")
REPEATABLE = ("tips.csv", "episodes.csv", "tree.toml", "noise.toml")  # the same bytes from every run
FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir")
PRELOADED = (
    "agents.training.experiment",
    "agents.study.run",
    "trackers.learning.adapting",
    "agents.evaluation.figures",
)
FAULTS = ("full", "kill", "full", "timed kill")
HANG_S, LARGEST_DISK_BYTES, FILLER = 300, 1e9, "filler"


@dataclass(frozen=True)
class Outcome:
    status: int
    stderr: str
    operations: int
    seconds: float


def play(
    command: str, folder: Path, at: int = 0, fault: Callable[[], None] | None = None, kill_s: float = HANG_S
) -> Outcome:
    """Runs it in a forked process, which calls `fault` before its operation number `at`."""
    operations = multiprocessing.RawValue("i", 0)
    reading, writing = os.pipe()

    def watch(event: str, arguments: tuple) -> None:
        if event in FILE_EVENTS and not isinstance(arguments[0], int):
            is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if not is_read and Path(os.path.abspath(os.fsdecode(arguments[0]))).is_relative_to(folder):
                operations.value += 1
                if fault and operations.value == at:
                    fault()

    def child() -> None:
        os.chdir(folder)
        os.dup2(writing, 2)
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        loop.CHECKPOINT_EVERY_S = 0  # so that a small run has several
        sys.addaudithook(watch)
        sys.exit(run(command.split()))

    process, started = multiprocessing.get_context("fork").Process(target=child), time.monotonic()
    process.start()
    os.close(writing)
    process.join(kill_s)
    process.kill()
    process.join()
    with open(reading) as stderr:
        return Outcome(process.exitcode, stderr.read(), operations.value, time.monotonic() - started)


def kill_self() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk(disk: Path | None, spare_bytes: int) -> None:
    if not disk:
        return resource.setrlimit(resource.RLIMIT_FSIZE, (spare_bytes, spare_bytes))
    with (disk / FILLER).open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, max(shutil.disk_usage(disk).free - spare_bytes, 1))


def results(folder: Path) -> dict[str, bytes]:
    """What a user sees there. TensorBoard's log has a new name in each run."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (path for path in files if not any(part[0] == "." or part == "tensorboard" for part in path.parts))
    return {str(path): (folder / path).read_bytes() for path in shown}


def is_whole(path: Path) -> bool:
    data, suffix = path.read_bytes(), path.suffix
    endings = {".html": b"</html>\n", ".tex": b"\\end{table*}\n", ".pdf": b"%%EOF\n", ".md": b".\n", ".txt": b"\n"}
    try:
        if suffix in endings:
            return data.endswith(endings[suffix])
        if suffix == ".csv":
            return data[-1:] in (b"", b"\n") and len(set(map(len, csv.reader(data.decode().splitlines())))) <= 1
        if suffix in (".mp4", ".webm"):
            video = cv2.VideoCapture(str(path))
            return 0 < video.get(cv2.CAP_PROP_FRAME_COUNT) == sum(1 for _ in iter(video.grab, False))
        readers = {
            ".json": lambda: json.loads(data),
            ".toml": lambda: tomllib.loads(data.decode())["format_version"],
            ".png": lambda: Image.open(path).load(),
            ".gif": lambda: Image.open(path).n_frames,
            ".safetensors": lambda: load_file(path),
            ".onnx": lambda: onnx.load(path),
            ".pt": lambda: zipfile.ZipFile(path).testzip(),
        }
        readers[suffix]()
    except Exception:
        return False
    return True


def make_inputs(root: Path) -> None:
    (root / "short.toml").write_text(scenario_toml(replace(load_scenario("phantom"), max_steps=12)))
    trunk = [(n + 1, 3, 0, 4 * n, 0, 5, n or -1) for n in range(30)]
    branch = [(31 + n, 3, 4 * n + 4, 64 + 3 * n, 0, 3, 30 + n if n else 16) for n in range(15)]
    np.savetxt(root / "tree.swc", trunk + branch, "%d")
    (root / "frames").mkdir()
    for number in range(12):
        frame = np.random.default_rng(number).normal(170, 3, (160, 160)).astype(np.uint8)
        cv2.line(frame, (80, 159), (80 + number, 120 - 7 * number), 70, 2, cv2.LINE_AA)
        cv2.imwrite(str(root / f"frames/{number}.png"), frame)
    assert play("segmenter label frames --out labels --count 6", root).status == 0


def fresh_folder(root: Path, name: str) -> Path:
    folder = root / "trial"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if name == "segmenter judge":
        shutil.copytree(BUNDLED, folder / "net", ignore=shutil.ignore_patterns("*.csv"))
    return folder


def trial(
    name: str, root: Path, fault: str, clean: Outcome, rng: random.Random, real_disk: bool
) -> tuple[bool, list[str]]:
    """Whether the fault stopped the command, and what is wrong afterwards."""
    folder, command, wanted = fresh_folder(root, name), COMMANDS[name], results(root / "reference")
    if name not in ONCE and "train" not in name and rng.random() < 0.5:  # over an earlier output
        shutil.copytree(root / "reference", folder, dirs_exist_ok=True)
    earlier, at = results(folder), rng.randint(1, clean.operations)
    if fault == "full":
        spare_bytes = int(max(map(len, wanted.values())) ** rng.random())
        stopped = play(command, folder, at, lambda: fill_disk(root if real_disk else None, spare_bytes))
        (root / FILLER).unlink(missing_ok=True)
    elif fault == "kill":
        stopped = play(command, folder, at, kill_self)
    else:
        stopped = play(command, folder, kill_s=rng.uniform(0, clean.seconds))

    left = results(folder)
    problems = [f"{file} is lost" for file in earlier.keys() - left.keys()]
    problems += [f"{file} is broken" for file in left if not is_whole(folder / file)]
    problems += [f"{f} changed" for f in earlier if f.endswith(REPEATABLE) and left.get(f) != earlier[f]]
    if fault == "full" and stopped.status and (stopped.status != 1 or len(stopped.stderr.splitlines()) != 1):
        problems.append(f"exit {stopped.status} with {stopped.stderr[-600:]!r}")
    if stopped.status:
        again = play(command, folder)
        if again.status and name not in ONCE:
            problems.append(f"it does not resume: {again.stderr[-600:]!r}")
    final = {file: data for file, data in results(folder).items() if ".partial" not in file}
    problems += [f"in the end {file} is missing or extra" for file in wanted.keys() ^ final.keys()]
    problems += [f"in the end {file} is broken" for file in final if not is_whole(folder / file)]
    problems += [f"in the end {f} differs" for f in final if f.endswith(REPEATABLE) and final[f] != wanted.get(f)]
    return bool(stopped.status), [f"{fault} at operation {at}: {problem}" for problem in problems]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=4, help="for each command; half are kills")
    parser.add_argument("--only", action="append", choices=COMMANDS)
    parser.add_argument("--disk", type=Path, help="an empty file system of about 100 MB")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.disk and shutil.disk_usage(options.disk).total > LARGEST_DISK_BYTES:
        parser.error(f"{options.disk} is on a large disk, which this would fill")
    for module in PRELOADED:
        importlib.import_module(f"cathgym.{module}")
    rng, failures = random.Random(options.seed), 0
    print("| command | trials | stopped by the fault | wrong |\n|---|---|---|---|", flush=True)
    with TemporaryDirectory(dir=options.disk) as scratch:
        root = Path(scratch).resolve()
        make_inputs(root)
        for name in options.only or COMMANDS:
            clean = play(COMMANDS[name], fresh_folder(root, name))
            assert clean.status == 0, clean.stderr
            shutil.rmtree(root / "reference", ignore_errors=True)
            (root / "trial").rename(root / "reference")
            faults = (FAULTS[number % len(FAULTS)] for number in range(options.trials))
            stops, problems = zip(
                *(trial(name, root, fault, clean, rng, bool(options.disk)) for fault in faults), strict=True
            )
            failures += (wrong := sum(map(bool, problems)))
            print(f"| {name} | {options.trials} | {sum(stops)} | {wrong} |", flush=True)
            print("".join(f"{name}: {line}\n" for lines in problems for line in lines), end="", file=sys.stderr)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
