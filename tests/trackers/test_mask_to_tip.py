import cv2
import numpy as np
import pytest
from drawn import curve, line

from cathgym.trackers import Tracker
from cathgym.trackers.learning.outlines import points_of_mask
from cathgym.trackers.types import CATHETER_LABEL, GUIDEWIRE_LABEL

SHAPES = {
    "straight": [(120, 0)],
    "angled": [(100, 0), (30, 70)],
    "J-tip": [(110, 0), (30, 180), (8, 0)],
    "U-turn": [(120, 0), (60, 180), (90, 0)],
    "loop": [(100, 0), (90, 270), (55, 0)],
}


def mask_of(points, width=2, label=GUIDEWIRE_LABEL):
    return line(np.zeros((400, 400), np.uint8), points, label, width, smooth=False)


@pytest.mark.parametrize("mirror", [1, -1])
@pytest.mark.parametrize("shape", SHAPES)
def test_finds_the_tip_in_every_orientation(shape, mirror):
    for heading in range(0, 360, 15):
        points = curve((200, 200), heading, *((n, mirror * turn) for n, turn in SHAPES[shape]))
        found = points_of_mask(mask_of(points), (200, 200))[0]
        assert np.linalg.norm(found[0] - points[-1]) < 3, heading
        assert np.linalg.norm(found[2] - points[-11]) < 3.5, heading


@pytest.mark.parametrize("width", [1, 3, 8, 13])
def test_points_are_spaced_along_a_device_of_any_width(width):
    points = curve((200, 399), -80, (200, -30))
    found = points_of_mask(mask_of(points, width), "bottom")[0]
    assert np.linalg.norm(found[0] - points[-1]) < width / 2 + 2
    assert np.linalg.norm(np.diff(found, axis=0), axis=1) == pytest.approx(5, abs=0.7)


def test_bridges_gaps_and_ignores_specks_and_spurs():
    points = curve((200, 399), -90, (300, 40))
    mask = mask_of(points[:80]) | mask_of(points[110:200]) | mask_of(points[215:])
    mask |= mask_of(curve(points[150], 190, (25, 0))) | mask_of(curve((30, 30), 0, (40, 0)))
    assert np.linalg.norm(points_of_mask(mask, "bottom")[0, 0] - points[-1]) < 3


def test_flickering_classes_give_one_catheter_tip():
    points = curve((200, 399), -90, (300, 40))
    mask = line(mask_of(points), points[:200], CATHETER_LABEL, 5, smooth=False)
    mask[300:306][mask[300:306] > 0] = GUIDEWIRE_LABEL
    mask[150:154][mask[150:154] > 0] = CATHETER_LABEL
    found = points_of_mask(mask, "bottom")[:, 0]
    assert np.linalg.norm(found - points[[-1, 199]], axis=1).max() < 4


def test_the_shaft_may_show_behind_the_entry():
    points = curve((200, 399), -90, (200, 20))
    assert np.linalg.norm(points_of_mask(mask_of(points), tuple(points[150]))[0, 0] - points[-1]) < 3


def test_a_blob_falls_back_to_its_contour():
    mask = cv2.ellipse(np.zeros((64, 64), np.uint8), (30, 58), (2, 3), 0, 0, 360, GUIDEWIRE_LABEL, -1)
    assert np.linalg.norm(points_of_mask(mask, (30, 61))[0, 0] - (30, 55)) < 3


@pytest.mark.parametrize("value", [0, GUIDEWIRE_LABEL])
def test_an_empty_or_full_mask_has_no_tip(value):
    assert np.isnan(points_of_mask(np.full((64, 64), value, np.uint8))).all()


def test_the_paper_preset_takes_the_end_farthest_from_the_base():
    tracker = Tracker("bottom", segmenter=lambda mask: mask, preset="paper")
    points = curve((200, 399), -90, (200, 30))
    result = tracker.update(mask_of(points) | mask_of(curve((30, 30), 0, (40, 0))))
    assert result.found.tolist() == [True, False]
    assert np.linalg.norm(result.points_px[0] - points[[-1, -6, -11]], axis=1).max() < 3


def test_follows_real_masks_through_their_gaps(shared):
    masks = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted((shared / "real/mask_clip").iterdir())]
    tips = np.array(
        [points_of_mask(np.where(mask, GUIDEWIRE_LABEL, 0).astype(np.uint8), "bottom")[0, 0] for mask in masks]
    )
    assert np.isfinite(tips[:, 0]).mean() > 0.9
    assert np.nanmedian(np.linalg.norm(np.diff(tips, axis=0), axis=1)) < 6
