import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

import cathgym.trackers.io.sources  # noqa: F401  (it quiets FFmpeg, which the fixtures would start first)
from cathgym.cli import run

ROOT = Path(__file__).parent.parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "benchmarks")]
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "real").is_dir():
        pytest.skip("the real frames and anatomy are not beside this checkout; their licences keep them out of it")
    return folder


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command in a scratch folder. Returns its stdout, or with `fails` its one line of stderr."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, fails=False):
        capfd.readouterr()
        status = run([str(argument) for argument in arguments])
        out, call.err = capfd.readouterr()
        assert bool(status) == fails, call.err
        if fails:
            assert len(call.err.splitlines()) == 1, call.err
        return call.err if fails else out

    return call


@pytest.fixture(scope="session")
def clip():
    """Twelve simulated X-ray frames, and the true points of each in pixels."""
    from cathgym.envs.simulated import SimulatedEnv

    env = SimulatedEnv(observation="frames", engine="rod")
    env.reset(seed=3)
    steps = [env.step(np.array([0.8, 0.3, 0.6, 0])) for _ in range(12)]
    points = env.viewport.calibration.to_px([step[4]["true_points_mm"] for step in steps])
    return np.array([step[0][..., 0] for step in steps]), points


@pytest.fixture
def video(clip, tmp_path):
    path = tmp_path / "clip.mkv"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"FFV1"), 15, (512, 512), False)
    for frame in clip[0]:
        writer.write(frame)
    writer.release()
    return path
