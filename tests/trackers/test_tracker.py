import cv2
import numpy as np
import pytest
from drawn import curve, line, scene
from real_frames import score

from cathgym.trackers import Tracker
from cathgym.trackers.io.overlay import draw_overlay
from cathgym.trackers.segmentation.maps import segment_in_tiles, segment_region
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.segmentation.segmenters import load_segmenter
from cathgym.trackers.temporal.buried import SeenShaft
from cathgym.trackers.temporal.track import Track
from cathgym.trackers.types import Detection

PATH = curve((128, 255), -90, (190, 50))


def errors(result, *tips):
    return np.linalg.norm(result.points_px[: len(tips), 0] - tips, axis=1)


def test_tracks_a_sequence_to_under_a_pixel(clip):
    tracker = Tracker("bottom", 0.4)
    results = [tracker.update(frame) for frame in clip[0]]
    assert all(result.found.all() for result in results)
    assert np.linalg.norm([r.points_px for r in results] - clip[1], axis=-1).mean() < 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: f.astype(np.uint16) * 16,
        lambda f: f / 255,
        lambda f: np.dstack([f] * 3),
        lambda f: np.dstack([f] * 4),
        lambda f: f[None],
    ],
)
def test_depth_and_channels_do_not_change_the_tips(clip, convert):
    frame = clip[0][5]
    assert Tracker().update(convert(frame)).points_px == pytest.approx(Tracker().update(frame).points_px, abs=0.05)


@pytest.mark.parametrize("turns", range(4))
def test_infers_the_entry_inside_a_collimator(turns):
    frame = np.rot90(np.pad(scene(PATH, 120), 60, constant_values=4), turns)
    tips = PATH[[-1, 119]] + 60
    for _ in range(turns):
        tips = np.column_stack([tips[:, 1], 375 - tips[:, 0]])
    assert errors(Tracker().update(frame), *tips).max() < 4


@pytest.mark.parametrize("size", [64, 1024, 2048])
def test_any_frame_size(size):
    points = curve((size / 2, size - 1), -90, (int(0.7 * size), 40))
    width = max(size // 400, 1)
    result = Tracker("bottom").update(scene(points, size=(size, size), widths=(width, 0)))
    assert errors(result, points[-1]) < 2 + width


def test_a_lone_catheter_means_a_sheathed_wire():
    result = Tracker("bottom", 0.4).update(scene(PATH, len(PATH)))
    assert result.found.tolist() == [False, True] and result.sheathed
    assert np.array_equal(*result.points_px)


def test_a_lone_wire_has_no_catheter():
    result = Tracker("bottom", 0.4).update(scene(PATH))
    assert result.found.tolist() == [True, False] and np.isnan(result.points_px[1]).all()


def test_a_tip_outside_the_frame_is_not_found():
    result = Tracker("bottom").update(scene(curve((128, 255), -90, (300, 20)), 100))
    assert result.found.tolist() == [False, True] and not result.sheathed


@pytest.mark.parametrize("empty", [np.zeros((256, 256)), np.full((256, 256), 255), scene(PATH[:0])])
def test_loses_the_devices_with_the_picture_and_recovers(empty):
    tracker = Tracker("bottom")
    assert tracker.update(scene(PATH[:100], 50)).found.all()
    assert not any(tracker.update(empty).found.any() for _ in range(3))
    assert errors(tracker.update(scene(PATH, 150)), PATH[-1], PATH[149]).max() < 4


def test_keeps_a_device_that_stands_still():
    tracker = Tracker("bottom", look_every=5)
    assert all(tracker.update(scene(PATH, 100, seed=seed)).found.all() for seed in range(25))


def test_a_reference_frame_removes_a_lead():
    lead = curve((40, 255), -90, (230, -5))
    empty = line(scene(PATH[:0], seed=1), lead, 90, 1)
    frame = line(scene(PATH[:90]), lead, 90, 1)
    assert errors(Tracker("bottom", reference=empty).update(frame), PATH[89]) < 3


def test_motion_tells_a_device_from_a_lead():
    lead, tracker = curve((40, 255), -90, (150, -5)), Tracker("bottom", look_every=4)
    for length in range(20, 190, 8):
        result = tracker.update(line(scene(PATH[:length]), lead, 100, 1))
    assert errors(result, PATH[length - 1]) < 3


def test_a_false_first_lock_is_left_for_a_device_that_comes_into_view():
    lead, tracker = curve((40, 255), -90, (150, -5)), Tracker("bottom")
    for length in (0, 0, 0, *range(20, 130, 8)):
        result = tracker.update(line(scene(PATH[:length], seed=length), lead, 100, 1))
    assert errors(result, PATH[length - 1]) < 3


def test_a_tip_that_contrast_buries_is_found_from_its_shaft_until_that_goes_too():
    hook, tracker = curve((90, 0), 90, (130, 0), (70, -120)), Tracker("top", expect="catheter")
    assert tracker.update(scene(hook, len(hook), widths=(1, 6))).found[1]
    for beat in ((8, -6), (14, -12)):
        artery = curve(hook[-10] + beat, -25, (140, 60))
        frame = cv2.GaussianBlur(line(scene(hook + beat, len(hook), widths=(1, 6)), artery, 45, 24), (0, 0), 0.8)
        result = tracker.update(frame)
        assert result.found[1] and np.linalg.norm(result.points_px[1, 0] - hook[-1] - beat) < 24
    assert not any(tracker.update(line(scene(hook[:0], seed=seed), artery, 45, 24)).found.any() for seed in range(3))


def test_a_remembered_shaft_is_fitted_turned_and_shifted():
    hook, segmenter = curve((90, 0), 90, (130, 0), (70, -120)), load_segmenter("bundled")
    moved = (hook - hook[-1]) @ cv2.getRotationMatrix2D((0, 0), 6, 1)[:, :2] + hook[-1] + (20, -14)
    before, after = (PreparedFrame(scene(path, len(path), widths=(1, 6))) for path in (hook, moved))
    place = SeenShaft(before, hook, 6, 1).find(segment_region(segmenter, after, None), hook[-1], 1)
    assert np.linalg.norm(place.path_px[-1] - moved[-1]) < 5 and place.features.fit > 0.8


def two_wires():
    other = curve((40, 255), -90, (90, -5))
    return line(scene(PATH), other, 100, 1), other


def test_the_users_tip_chooses_the_device_and_the_track_keeps_to_it():
    frame, other = two_wires()
    for tip in (PATH[-1], other[-1]):
        tracker = Tracker("bottom", tip=tip + 4)
        assert max(errors(tracker.update(frame), tip)[0] for _ in range(6)) < 3


def test_a_tip_where_there_is_no_device_is_not_believed():
    assert not Tracker(tip=(100, 100)).update(scene(PATH[:0])).found.any()


@pytest.mark.parametrize("off_px", [(30, 0), (-90, 20)])
def test_a_mistaken_tip_is_dropped(off_px):
    result = Tracker("bottom", 0.4, tip=PATH[-1] + off_px).update(scene(PATH))
    assert result.found.tolist() == [True, False] and errors(result, PATH[-1]) < 3


def test_a_region_leaves_the_rest_out_and_keeps_the_frames_pixels():
    frame, other = two_wires()
    assert errors(Tracker(roi=(10, 120, 90, 256)).update(frame), other[-1]) < 3


@pytest.mark.parametrize(("expect", "found"), [("guidewire", [True, False]), ("catheter", [False, True])])
def test_expecting_one_device_never_gives_the_other(expect, found):
    for catheter in (0, 120, len(PATH)):
        assert Tracker("bottom", expect=expect).update(scene(PATH, catheter)).found.tolist() == found


def test_a_rejected_path_is_kept_and_drawn():
    frame = scene(curve((128, 255), -90, (300, 20)))  # its tip is out of view
    result = Tracker("bottom", expect="guidewire").update(frame)
    assert not result.found.any() and len(result.rejected_px) > 100
    assert (np.ptp(draw_overlay(frame, result), axis=2) > 100).sum() > 50


def test_a_doubtful_jump_is_believed_only_when_it_repeats():
    track, here, there = Track(), np.zeros((2, 3, 2)), np.full((2, 3, 2), 300.0)
    steps = [track.admit(Detection(points, np.full(2, 0.7)), 0.5, 1)[0] for points in (here, there, here, there, there)]
    assert steps == [True, False, True, False, True]


def test_tiles_agree_with_the_whole_frame():
    frame, segmenter = scene(curve((500, 1023), -90, (800, 30)), size=(1024, 1100)), load_segmenter("bundled")
    tiled, whole = segment_in_tiles(segmenter, frame, 175.0)[0] > 0.5, segmenter(frame, 175.0)[0] > 0.5
    assert (tiled & whole).sum() / (tiled | whole).sum() > 0.9


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Tracker("botom"), "botom"),
        (lambda: Tracker(tip="3"), "X,Y"),
        (lambda: Tracker(tip=(900, 9)).update(np.zeros((64, 64))), "outside the 64x64"),
        (lambda: Tracker(roi="9,9,1,1"), "LEFT,TOP"),
        (lambda: Tracker(expect="stent"), "stent"),
        (lambda: Tracker(mm_per_px=-1), "mm_per_px"),
        (lambda: Tracker(segmenter="nowhere"), "nowhere"),
        (lambda: Tracker().update(np.zeros((64, 64, 7))), "shape"),
        (lambda: Tracker().update(np.zeros((4, 4))), "16 to 8192"),
        (lambda: Tracker().update(np.full((64, 64), np.nan)), "NaN"),
    ],
)
def test_names_what_is_wrong(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_real_frames(shared):
    errors_px = np.array([tip.error_px for tip in score(shared / "real")])
    assert (errors_px <= 5).sum() >= 27
    assert (errors_px > 20).sum() <= 1
