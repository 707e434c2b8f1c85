"""The user's own trackers and segmenters."""

import csv
import json
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from drawn import DrawnEnv, curve, line

import cathgym
from cathgym.testbed.config import read_config
from cathgym.trackers import Tracker
from cathgym.trackers.io.sources import Source

PAGE = Path(__file__).parent.parent.parent / "docs" / "trackers.md"
TRACKER, SEGMENTER = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S)
FROM_THE_DOCS = {"tracker": "mine.py:DarkLine", "segmenter": "mine.py:dark_lines"}
PATH = curve((128, 199), -90, (150, 50))
MASK = line(line(np.zeros((200, 256), np.uint8), PATH, 2, 2, False), PATH[:90], 1, 5, False)
FRAME = np.array([200, 20, 100], np.uint8)[MASK]
SHARES = np.eye(3, dtype=np.float32)[MASK]


@pytest.fixture
def mine(cli, tmp_path):
    """The manual's examples, and a scenario whose episodes are short."""
    (tmp_path / "mine.py").write_text(TRACKER + SEGMENTER)
    text = cathgym.scenarios.scenario_toml(cathgym.scenarios.load_scenario("phantom"))
    (tmp_path / "short.toml").write_text(re.sub(r"max_steps = \d+", "max_steps = 6", text))


def assert_theirs(role, frame, tip):
    """The tip is the example tracker's, or lies on the example segmenter's mask."""
    theirs = {}
    exec(TRACKER + SEGMENTER, theirs)
    if role == "tracker":
        assert tip == pytest.approx(theirs["DarkLine"]().update(frame)[0][0])
    else:
        assert np.linalg.norm(np.argwhere(theirs["dark_lines"](frame))[:, ::-1] - tip, axis=1).min() < 2


def test_the_manuals_examples_are_short():
    assert len(TRACKER.strip().splitlines()) <= 22 and len(SEGMENTER.strip().splitlines()) <= 10


@pytest.mark.parametrize("role", FROM_THE_DOCS)
def test_the_manuals_examples_serve_track_evaluate_study_and_noise_fit(role, mine, cli, video, clip, tmp_path):
    given = (f"--{role}", FROM_THE_DOCS[role])
    cli("track", video, *given)
    with (tmp_path / "tips.csv").open() as file:
        first = next(row for row in csv.DictReader(file) if row["found"] == "1")
    assert_theirs(role, clip[0][int(first["frame"])], [float(first["t0_x_px"]), float(first["t0_y_px"])])
    short = ("--scenario", "short.toml", "--engine", "rod", "--episodes", 2, *given)
    summary = json.loads(cli("evaluate", "bundled", *short, "--workers", 1, "--json"))
    ours = json.loads(cli("evaluate", "bundled", *short[:-2], "--workers", 1, "--json"))
    assert summary[role] == FROM_THE_DOCS[role] and summary["wire_error_mm"] > ours["wire_error_mm"]
    assert " costs " in cli("study", "bundled", *short, "--only", "tracked", "--workers", 1, "--out", "study")
    assert "wrote" in cli("noise", "fit", "--scenario", "short.toml", "--episodes", 4, *given, "--out", "noise.toml")


@pytest.mark.parametrize("role", FROM_THE_DOCS)
def test_the_manuals_examples_serve_the_virtual_testbed(role, mine, cli, tmp_path):
    # The policy gives up after a few steps, which keeps the real-time run short.
    (tmp_path / "brief.py").write_text("steps = iter(range(5))\ndef act(_): return [0.3 + 0 * next(steps), 0, 0, 0]")
    message = cli("testbed", "run", "brief.py:act", "--virtual", f"--{role}", FROM_THE_DOCS[role], fails=True)
    assert "StopIteration" in message
    (recording,) = (tmp_path / "runs/virtual/recordings").iterdir()
    frames = list(Source(recording))
    assert len(frames) == 6
    assert_theirs(role, frames[0].image, frames[0].step["points_px"][0][0])


OUTPUTS = {
    "labels": MASK,
    "labels as floats, in a batch": MASK[None, None].astype(float),
    "channels last": SHARES,
    "logits in a tensor": torch.tensor(20 * SHARES.transpose(2, 0, 1) - 10),
    "booleans": MASK > 0,
    "0 and 255": np.uint8(255) * (MASK > 0),
    "one probability": 0.9 * (MASK > 0),
    "two probabilities": np.stack([MASK == 0, MASK > 0]).astype(float),
}


@pytest.mark.parametrize("form", OUTPUTS)
def test_every_form_of_a_segmenters_output_gives_the_tips(form):
    result = Tracker("bottom", segmenter=lambda frame: OUTPUTS[form]).update(FRAME)
    assert result.found.tolist() == [True, list(OUTPUTS).index(form) < 4]
    assert np.linalg.norm(result.points_px[:, 0] - PATH[[-1, 89]], axis=1)[result.found].max() < 4


class Dark(torch.nn.Module):
    def __init__(self, axis):
        super().__init__()
        self.axis = axis

    def forward(self, x):
        return 30 * (0.6 - x.mean(self.axis, keepdim=True))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(
    ("shape", "free"), [((1, 1, 64, 64), {2: "h", 3: "w"}), ((1, 3, 256, 256), {}), ((1, 64, 64, 3), {1: "h", 2: "w"})]
)
def test_an_onnx_file_segments_grey_and_colour_frames(shape, free, colour, tmp_path):
    path, network = tmp_path / "net.onnx", Dark(3 if shape[3] == 3 else 1)
    torch.onnx.export(network, (torch.zeros(shape),), path, dynamo=False, input_names=["x"], dynamic_axes={"x": free})
    result = Tracker("bottom", segmenter=path).update(np.dstack([FRAME] * 3) if colour else FRAME)
    assert np.linalg.norm(result.points_px[0, 0] - PATH[-1]) < 3


def test_a_segmenter_gets_colour_frames_through_the_wrapper():
    def segment(frame):
        return (frame[..., 2] == 160) + 2 * (frame.max(axis=2) < 110)

    env = cathgym.TrackedObservation(DrawnEnv(), 1.0, "bottom", (0, 0), segmenter=segment)
    env.reset()
    info = env.step(np.ones(2, np.float32))[4]
    assert np.abs(info["points_mm"][:, 0] - info["tips_px"]).max() < 4


FAULTS = {
    "def it(frame): return frame[:9]": ("segmenter", "returned shape (9, 512"),
    "def it(frame): return frame * float('nan')": ("segmenter", "NaN"),
    "def it(frame): return frame // 20": ("segmenter", "values from"),
    "def it(frame): 1 / 0": ("segmenter", "ZeroDivisionError"),
    "import absent": ("segmenter", "failed to load"),
    "class it: pass": ("tracker", "has no reset"),
    "class it:\n  reset = id.__str__\n  def update(self, frame): return [1, 2]": ("tracker", "shape (2,)"),
    "class it:\n  reset = id.__str__\n  def update(self, frame): 1 / 0": ("tracker", "(theirs.py, line 3)"),
}


@pytest.mark.parametrize("code", FAULTS)
def test_a_faulty_one_gets_one_line_with_its_name_and_the_expected_form(code, cli, video, tmp_path):
    role, cause = FAULTS[code]
    (tmp_path / "theirs.py").write_text(code)
    message = cli("track", video, f"--{role}", "theirs.py:it", fails=True)
    assert f"{role} theirs.py:it" in message and cause in message and f"A {role} " in message


def test_a_hint_beside_the_users_tracker_is_refused(mine, cli, video):
    assert "would ignore" in cli("track", video, "--tracker", FROM_THE_DOCS["tracker"], "--entry", "top", fails=True)
    with pytest.raises(cathgym.UserError, match="would ignore"):
        gym.make("CathTrack-Phantom-v0", tracker=FROM_THE_DOCS["tracker"], expect="both")


def test_a_testbeds_file_cannot_name_code(tmp_path):
    path = tmp_path / "testbed.toml"
    path.write_text('format_version = 1\ncalibration = "c.toml"\nsegmenter = "mine.py:it"\n[camera]\nsource = 0')
    with pytest.raises(cathgym.UserError, match="never runs code"):
        read_config(path)
