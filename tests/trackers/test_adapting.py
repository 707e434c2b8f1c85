"""Learning from real pictures: backgrounds, their catheters, the judge, and footage with no labels."""

import json
from collections import namedtuple

import cv2
import gymnasium as gym
import numpy as np
import pytest
from drawn import curve, line, scene

from cathgym.imaging.backgrounds import list_backgrounds
from cathgym.imaging.synthetic.real_catheters import read_catheters, real_catheter, real_clip
from cathgym.trackers import Tracker
from cathgym.trackers.io.sources import Source
from cathgym.trackers.learning import adapting
from cathgym.trackers.learning.footage import lessons_of, read_footage
from cathgym.trackers.learning.judging import Answered, fit_weights
from cathgym.trackers.segmentation.manifest import BUNDLED, WEIGHTS
from cathgym.trackers.segmentation.segmenters import load_segmenter
from cathgym.trackers.tips.judge import Judge

PATH, LEAD = curve((128, 255), -90, (190, 50)), curve((40, 255), -90, (150, -5))
LENGTHS = range(40, 190, 15)


@pytest.fixture
def footage(tmp_path):
    """A wire that advances beside a lead that lies still."""
    (tmp_path / "run").mkdir()
    for length in LENGTHS:
        cv2.imwrite(str(tmp_path / f"run/{length}.png"), line(scene(PATH[:length], seed=length), LEAD, 100, 1))
    return tmp_path / "run"


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "pictures/angiograms").mkdir(parents=True)
    for number in range(10):
        cv2.imwrite(str(tmp_path / f"pictures/angiograms/{number}.png"), scene(PATH, len(PATH), seed=number))
    rows = "".join(f"{name}.png,{x},{y}\n" for name in (0, 9) for x, y in PATH[::10])
    (tmp_path / "catheters.csv").write_text(f"file,x_px,y_px\n{rows}")
    return tmp_path / "pictures"


def test_a_steady_track_is_an_example_and_a_still_lead_is_background(footage):
    (clip,) = read_footage([Source(footage)], "bottom", None, "guidewire", None)
    lessons = lessons_of(clip, load_segmenter("bundled"))
    tips = [
        (lesson.example.tips_px[0], PATH[n - 1]) for lesson, n in zip(lessons, LENGTHS, strict=True) if lesson.example
    ]
    assert len(tips) >= 4 and np.abs(np.diff(tips, axis=1)).max() < 3
    (x, y), (lead_x, lead_y) = PATH[150].astype(int), LEAD[100].astype(int)
    assert lessons[-1].background.doubt[[y, lead_y], [x, lead_x]].tolist() == [255, 0]


@pytest.mark.parametrize(("errors", "kept"), [([9, 3], True), ([3, 9], False)])
def test_adapt_writes_a_sheet_and_never_the_worse_segmenter(errors, kept, footage, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(adapting, "_errors", lambda *_: errors.pop(0))
    monkeypatch.setattr(adapting, "SHEET_FRAMES", 2)
    said = cli("segmenter", "adapt", footage, "--out", "mine", "--minutes", 0.01, "--entry", "bottom")
    unchanged = (tmp_path / "mine" / WEIGHTS).read_bytes() == (BUNDLED / WEIGHTS).read_bytes()
    assert unchanged == ("did not help" in said) == (not kept)
    assert cv2.imread(f"mine/{adapting.SHEET}").shape == (800, 800, 3)
    assert Tracker("bottom", segmenter="mine").update(scene(PATH, 100)).found.any()
    assert "not empty" in cli("segmenter", "adapt", footage, "--out", "mine", fails=True)


def test_the_check_counts_missed_and_wrong_tips(footage):
    (clip,) = read_footage([Source(footage)], "bottom", None, None, None)
    checks = [
        adapting.Clip([adapting.Sample(image, clip.samples[0].mask, np.array([tip, [np.nan] * 2]))])
        for image, tip in ((scene(PATH), PATH[-1]), (scene(PATH), PATH[50]), (scene(PATH[:0]), PATH[-1]))
    ]
    assert [adapting._errors(load_segmenter("bundled"), [check]) for check in checks] == [0, 1, 1]


def test_real_catheters_keep_their_labels_and_leave_the_held_out_tenth_alone(pictures):
    catheters = read_catheters(pictures.parent / "catheters.csv", list_backgrounds(pictures))
    assert len(catheters) == 1
    for sample in [real_catheter(catheters, seed, 160) for seed in range(4)] + real_clip(catheters, 0).samples:
        assert sample.image[sample.mask > 0].mean() < 0.7 * np.median(sample.image)


def test_an_environment_shows_its_devices_on_the_users_pictures(tmp_path):
    cv2.imwrite(str(tmp_path / "stripes.png"), np.uint8(100 + 100 * (np.indices((512, 512))[1] // 32 % 2)))
    frame = gym.make("CathTrack-Phantom-v0", observation="frames", backgrounds=tmp_path).reset(seed=0)[0]
    assert frame[100:400, :, 0].mean(axis=0)[100:400].std() > 3 * frame[:, 100:400, 0].mean(axis=1)[100:400].std()
    with pytest.raises(ValueError, match="only with imaging='fluoro'"):
        gym.make("CathTrack-Phantom-v0", imaging="camera", backgrounds=tmp_path)


def test_fitted_weights_give_true_probabilities():
    rng, Option = np.random.default_rng(0), namedtuple("Option", "features")
    values = rng.normal(size=2000)
    right = rng.random(2000) < 1 / (1 + np.exp(1 - 2 * values))
    weights = fit_weights(["x"], [Answered(np.array([[x]]), np.array([r])) for x, r in zip(values, right, strict=True)])
    options = [Option(namedtuple("Features", "x")(x)) for x in (-0.5, 0.5, 1.5)]
    assert Judge({"q": weights}).each("q", options) == pytest.approx([0.12, 0.5, 0.88], abs=0.05)


def test_the_commands_that_rebuild_the_weights(pictures, cli, tmp_path):
    real = ("--backgrounds", pictures, "--catheters", "catheters.csv")
    cli("segmenter", "train", "synthetic", *real, "--init", "bundled", "--steps", 2, "--crop-px", 64, "--out", "new")
    cli("segmenter", "judge", "new", *real, "--clips", 20, "--workers", 1)
    assert json.loads((tmp_path / "new/judge.json").read_text())["fitting"]["clips"] == 20
    assert Tracker("bottom", segmenter="new").update(scene(PATH, 100)).found.any()
