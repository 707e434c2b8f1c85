"""Times every interface, on small and large inputs. Run it on an idle machine.

python benchmarks/speed.py [envs] [tracker] [files] [anatomy] [agents] [startup] [long]
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

os.environ["OMP_NUM_THREADS"] = "1"

import cv2
import gymnasium as gym
import numpy as np

from cathgym.agents.evaluation.footage import simulated_footage
from cathgym.scenarios import load_scenario
from cathgym.trackers import Tracker

PHANTOM, ARCH = "cathgym:CathTrack-Phantom-v0", "cathgym:CathTrack-Arch-v0"
STROKE = "cathgym:CathTrack-Stroke-v0"
SIZES = {"240x320": (240, 320), "512x512": (512, 512), "1024x1024": (1024, 1024), "1920x1080": (1080, 1920)}
SEEDS = range(200_000, 200_008)


def row(what: str, value: str) -> None:
    print(f"| {what} | {value} |", flush=True)


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def python(*arguments: object) -> tuple[float, float]:
    """A fresh process's seconds and peak MB."""
    peak = "open('/proc/self/status').read().split('VmHWM:')[1].split()[0]"
    report = f"import atexit; atexit.register(lambda: print({peak}))"
    started = time.perf_counter()
    script, *rest = map(str, arguments)
    out = subprocess.run([sys.executable, "-c", f"{report}\n{script}", *rest], capture_output=True, check=True).stdout
    return time.perf_counter() - started, int(out.split()[-1]) / 1024


def command(*arguments: object) -> tuple[float, float]:
    return python("from cathgym.cli import main; main()", *arguments)


def steps_a_second(env_id: str, steps: int, **settings: Any) -> float:
    """Forward-biased random actions, resets included."""
    env = gym.make(env_id, **settings)

    def play(actions: np.ndarray) -> None:
        env.reset(seed=SEEDS[0])
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    actions = np.random.default_rng(0).uniform([-0.3, -1, -0.4, -1], 1, (steps, 4)).astype(np.float32)
    play(actions[:100])
    return steps / seconds(lambda: play(actions))


def envs(folder: Path) -> None:
    for name, env_id, engine in (("Phantom", PHANTOM, "pymunk"), ("Phantom", PHANTOM, "rod"), ("Arch", ARCH, "rod")):
        rates = [
            steps_a_second(
                env_id, steps // (8 if engine == "pymunk" and steps > 2000 else 1), engine=engine, **settings
            )
            for steps, settings in (
                (16_000, {"observation": "true"}),
                (16_000, {"observation": "noisy"}),
                (1000, {"observation": "frames"}),
                (1000, {"observation": "tracked"}),
                (1000, {"observation": "tracked", "imaging": "camera"}),
            )
        ]
        row(
            f"{name}, {engine}: true, noisy, frames, tracked, tracked camera",
            ", ".join(f"{r:,.0f}" for r in rates) + " steps/s",
        )
    for phase in ("access", "clot"):
        modes = ((8000, "true"), (8000, "noisy"), (600, "tracked"))
        rates = [steps_a_second(STROKE, steps, phase=phase, observation=observation) for steps, observation in modes]
        row(f"Stroke, {phase}: true, noisy, tracked", ", ".join(f"{r:,.0f}" for r in rates) + " steps/s")
    arch = load_scenario("arch-1")
    deep = {name: getattr(arch, name).placed(600, 460) for name in ("guidewire", "catheter")}
    deep_rate = steps_a_second(
        ARCH, 4000, observation="true", scenario=replace(arch, **deep, targets=arch.targets[-1:])
    )
    row("rod, 460 to 600 mm inserted", f"{deep_rate:,.0f} steps/s")
    env = gym.make(ARCH, observation="true")
    row("a new arch at reset", f"{10 * seconds(lambda: [env.reset(seed=s) for s in range(100)]):.1f} ms")


def footage(size: tuple[int, int], seeds: range = SEEDS) -> list:
    return list(simulated_footage(seeds, frame_size=list(size)))


def tracker(folder: Path) -> None:
    import torch

    from cathgym.trackers.segmentation.paper_nets import UNet

    unet, frame = UNet(3, 16, transformer=False).eval().requires_grad_(False), torch.zeros(1, 1, 512, 512)
    unet_fps = 1 / np.median([seconds(lambda: unet(frame)) for _ in range(8)])
    row("the paper's U-Net in torch, 512x512", f"{unet_fps:.1f} fps")
    for name, size in SIZES.items():
        truths = footage(size)
        subject = Tracker("bottom", np.ceil(20_000 / min(size)) / 100)

        def track(truths: list = truths, subject: Tracker = subject) -> None:
            for truth in truths:
                if not truth.continues:
                    subject.reset()
                subject.update(truth.sample.image)

        track(truths[:30])
        fps = len(truths) / seconds(track)
        row(
            f"`Tracker.update`, {name}",
            f"{fps:.0f} fps" + f", {fps / unet_fps:.0f} times the U-Net" * (name == "512x512"),
        )


def write_video(path: Path, size: tuple[int, int], count: int) -> list[np.ndarray]:
    """One episode, played forward and back."""
    frames = [truth.sample.image for truth in footage(size, SEEDS[:1])]
    frames += frames[::-1]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 30, size[::-1], False)
    for i in range(count):
        writer.write(frames[i % len(frames)])
    writer.release()
    return frames


def files(folder: Path) -> None:
    from pydicom.dataset import Dataset, FileMetaDataset

    def track(what: str, source: Path, count: int, *options: object) -> None:
        taken, peak = command("track", source, "--out", folder / "tips.csv", "--entry", "bottom", *options)
        row(f"`track`, {what}, {count:,} frames", f"{count / taken:.0f} fps with start-up, {peak:.0f} MB")

    video, overlay = folder / "clip.mp4", ("--overlay", folder / "overlay.mp4")
    for name, count in (("512x512", 100), ("512x512", 10_000), ("1920x1080", 1000)):
        write_video(video, SIZES[name], count)
        track(f"{name} video", video, count)
    track("1920x1080 video with overlay", video, 1000, *overlay)
    frames = (write_video(video, (512, 512), 1000) * 100)[:1000]
    (folder / "frames").mkdir()
    for i, frame in enumerate(frames):
        cv2.imwrite(str(folder / f"frames/{i}.png"), frame)
    data = Dataset()
    data.file_meta, data.SOPClassUID = FileMetaDataset(), "1.2.840.10008.5.1.4.1.1.12.1"
    data.set_pixel_data(np.array(frames), "MONOCHROME2", 8)
    data.save_as(folder / "clip.dcm", enforce_file_format=True)
    for what, source in (("video", video), ("folder", folder / "frames"), ("DICOM", folder / "clip.dcm")):
        track(f"512x512 {what}", source, 1000)
        track(f"512x512 {what} with overlay", source, 1000, *overlay)


def long(folder: Path) -> None:
    for count in (10_000, 100_000):
        write_video(folder / "long.mp4", (240, 320), count)
        taken, peak = command("track", folder / "long.mp4", "--out", folder / "tips.csv")
        row(f"`track`, 240x320 video, {count:,} frames", f"{count / taken:.0f} fps, {peak:.0f} MB")


def anatomy(folder: Path) -> None:
    for branches in (50, 500):  # of 30 mm each; the larger is a whole brain's length
        rng, rows = np.random.default_rng(0), [(i + 1, 0, 0, -i, 0, 6, i or -1) for i in range(100)]
        ends = [(100, np.array([0, -99.0, 0]), np.array([0, -1.0, 0]), 6.0)]
        for i in range(branches):
            parent, point, heading, radius = ends[i // 2]
            heading = heading + 0.6 * rng.standard_normal(3)
            heading, radius = heading / np.linalg.norm(heading), max(0.75 * radius, 0.5)
            for _ in range(30):
                point = point + heading
                rows.append((len(rows) + 1, 0, *point, radius, parent))
                parent = len(rows)
            ends.append((parent, point, heading, radius))
        np.savetxt(folder / "tree.swc", rows)
        taken, peak = command("scenario", "import", folder / "tree.swc", "--out", folder / f"{branches}.toml")
        rate = steps_a_second(ARCH, 4000, observation="true", scenario=str(folder / f"{branches}.toml"))
        row(
            f"`scenario import`, {branches} branches; then stepping in it",
            f"{taken:.1f} s, {peak:.0f} MB; {rate:,.0f} steps/s",
        )


def agents(folder: Path) -> None:
    from cathgym.agents.training.vec_env import ShardedVecEnv

    for observation, count, steps in (("true", 64, 400), ("tracked", 32, 60)):
        rates = []
        for workers in (1, 2):
            env = ShardedVecEnv(PHANTOM, {"observation": observation, "engine": "rod"}, list(range(count)), workers)
            actions = np.random.default_rng(0).uniform([-0.3, -1, -0.4, -1], 1, (steps, count, 4))
            env.reset()
            env.step(actions[0])
            rates.append(count * steps / seconds(lambda env=env, actions=actions: [env.step(a) for a in actions]))
            env.close()
        row(
            f"one and two env workers, {observation}",
            f"{rates[0]:,.0f} and {rates[1]:,.0f} steps/s, {rates[1] / rates[0]:.2f} times",
        )
    taken, _ = command("train", PHANTOM, "--out", folder / "run", "--steps", 200_000, "--episodes", 0)
    row("`train`, 200,000 steps", f"{taken:.0f} s")
    taken, _ = command("study", "bundled", "--out", folder / "study", "--only", "jitter")
    row("`study --only jitter`, 1,000 episodes", f"{taken:.0f} s")


def startup(folder: Path) -> None:
    row("`cathgym --help`", f"{min(command('--help')[0] for _ in range(3)):.2f} s")
    for what, settings in (("tracked", ""), ("state-only", "observation='noisy', engine='rod'")):
        taken, peak = min(
            python(f"import gymnasium; gymnasium.make({PHANTOM!r}, {settings}).reset(seed=0)") for _ in range(3)
        )
        row(f"a fresh process to its first {what} observation", f"{taken:.2f} s, {peak:.0f} MB")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    parts = {part.__name__: part for part in (envs, tracker, files, anatomy, agents, startup, long)}
    for part_name in sys.argv[1:] or list(parts)[:-1]:
        with TemporaryDirectory() as scratch:
            parts[part_name](Path(scratch))
