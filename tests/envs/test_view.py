"""A view that pans, a patient who breathes, and real pictures behind the vessels."""

import copy
import pickle
import subprocess
import sys
from dataclasses import replace

import cv2
import gymnasium as gym
import numpy as np
import pytest

from cathgym import Calibration, TrackedObservation, UserError
from cathgym.envs.view.table import STEP_MM, Table
from cathgym.imaging.viewport import Viewport
from cathgym.scenarios import Scenario
from cathgym.scenarios.scenario import Target, View
from cathgym.scenarios.tree import Branch, VesselTree
from cathgym.trackers.segmentation.preprocess import Preparation, PreparedFrame
from cathgym.trackers.temporal.background import StillBackground
from cathgym.trackers.temporal.follower import Follower

FORWARD, STILL = np.array([1, 0, 1, 0], np.float32), np.zeros(4, np.float32)
LOST = [np.nan, np.nan]
CLEAN = {"dose": 100, "contrast": 0}  # the backdrop alone
DEEP_BREATHS = {"breathing_mm": 12, "breaths_per_min": 45}
# A wide root, then a long way up.
ROWS = np.array([[0, 0, 0, 9], [0, -60, 0, 5], [20, -200, 0, 4], [0, -400, 0, 4]], float)
FIXED = Scenario("long", VesselTree([Branch("way", ROWS)]), (Target(branch="way", from_mm=305, to_mm=315),))
LONG = replace(FIXED, view=View(field_mm=80))


def make(observation, scenario=LONG, **settings):
    settings = ({"frame_size": 192} if scenario is LONG else {}) | {"engine": "rod"} | settings
    return gym.make("CathTrack-Phantom-v0", scenario=scenario, observation=observation, **settings)


def play(env, actions, seed=0):
    steps = [env.reset(seed=seed)]
    return steps + [env.step(action)[::4] for action in actions]


def corner_mm(info):
    return info["calibration"][:2, 2]


def true_tips_px(info):
    return Calibration(info["calibration"]).to_px(info["true_points_mm"][:, 0])


class Reports:
    """A tracker that sees the same thing in every frame."""

    def __init__(self, tip_px):
        self._points = np.broadcast_to(tip_px, (2, 3, 2))

    def reset(self):
        pass

    def update(self, frame):
        return self._points


@pytest.fixture
def table():
    viewport = Viewport(LONG, None, None)
    table = Table(viewport, LONG, len(LONG.tree.nodes_mm) - 1)

    def see(wire, catheter, steps=1):
        for _ in range(steps):
            table.observe(np.array([wire, catheter], float))
            table.step()
        return np.array(viewport.centre_mm)

    see((10, -150), (10, -150), 40)
    return see


@pytest.mark.parametrize("observation", ["true", "noisy"])
def test_the_view_keeps_up_with_devices_at_full_speed(observation):
    env = make(observation, **({"noise": {"jitter_mm": [0.5, 0.5]}} if observation == "noisy" else {}))
    infos = [info for _, info in play(env, [FORWARD] * 60)]
    assert all(info["found"].all() for info in infos) and infos[-1]["true_points_mm"][0, 0, 1] < -280


@pytest.mark.parametrize("imaging", ["fluoro", "camera"])
def test_the_tracker_keeps_its_lock_through_a_pan(imaging, monkeypatch):
    searches, search = [], Follower._search
    monkeypatch.setattr(Follower, "_search", lambda *arguments: searches.append(1) or search(*arguments))
    env = make("tracked", imaging=imaging)
    infos = [info for _, info in play(env, [FORWARD] * 30)]
    errors = np.linalg.norm([info["points_mm"][:, 0] - info["true_points_mm"][:, 0] for info in infos], axis=2)
    assert np.median(errors, axis=0).max() < 0.6 and len(searches) < 8
    pans_px = np.diff([corner_mm(info) for info in infos], axis=0) / env.unwrapped.viewport.mm_per_px
    assert pans_px == pytest.approx(pans_px.round(), abs=1e-6) and pans_px[:, 1].sum() < -250
    last = infos[-1]
    assert Calibration(last["calibration"]).to_mm(last["target_px"]) == pytest.approx(last["target_mm"])
    rows, columns = np.nonzero(env.unwrapped.scene.mask())
    assert last["entry_px"] == pytest.approx((columns[rows.argmax()], 191), abs=14)


@pytest.mark.parametrize("zoom", [1.0, 0.5])
def test_the_still_background_moves_with_a_pan(zoom):
    world = cv2.resize(np.random.default_rng(0).integers(60, 200, (30, 30), np.uint8), (300, 300))
    first, panned = (PreparedFrame(world[y : y + 200, x : x + 200], Preparation(zoom)) for x, y in ((0, 40), (14, 10)))
    told, untold = StillBackground(), StillBackground()
    for background in (told, untold):
        for _ in range(5):
            background.learn(first)
    told.shift(np.array([-14.0, 30.0]))
    whole = (slice(None),) * 2
    assert told.divided_out(panned, whole).std() < 3 and untold.divided_out(panned, whole) is None


@pytest.mark.parametrize("own_wrapper", [False, True])
def test_a_tracker_that_reports_a_wrong_tip_moves_the_view_to_the_wrong_place(own_wrapper):
    tracker = Reports((96.0, 5.0))
    env = TrackedObservation(make("frames"), tracker=tracker) if own_wrapper else make("tracked", tracker=tracker)
    infos = [info for _, info in play(env, [STILL] * 80)]
    assert true_tips_px(infos[0]).max() < 192 < true_tips_px(infos[15])[:, 1].min()
    assert np.abs(np.diff([corner_mm(info) for info in infos], axis=0)).max() < STEP_MM + 0.5
    assert -400 - 80 < corner_mm(infos[-1])[1] == corner_mm(infos[-2])[1] < -400  # it stops at the anatomy's end


def test_the_view_starts_without_the_truth_and_holds_still_while_nothing_is_found():
    env = make("tracked", tracker=Reports(LOST))
    infos = [info for seed in (0, 1) for _, info in play(env, [FORWARD] * 15, seed)]
    assert len({tuple(corner_mm(info)) for info in infos}) == 1 and true_tips_px(infos[-1])[0, 1] < 0


def test_a_microwire_is_tracked_at_full_size_in_a_close_view():
    env = gym.make("CathTrack-Stroke-v0", phase="clot")
    infos = [info for _, info in play(env, [FORWARD / 2] * 6, seed=1)]
    assert env.get_wrapper_attr("tracker").preprocess(env.get_wrapper_attr("frame")).preparation.zoom == 1
    errors_mm = np.abs([info["points_mm"][:, 0] - info["true_points_mm"][:, 0] for info in infos])
    assert np.median(errors_mm) < 0.2 and errors_mm.max() < 1.5


def test_bare_frames_are_steered_by_the_bundled_tracker():
    bare, tracked = make("frames"), make("tracked")
    frame, info = play(bare, [FORWARD] * 12)[-1]
    play(tracked, [FORWARD] * 12)
    assert np.array_equal(frame[..., 0], tracked.get_wrapper_attr("frame")) and true_tips_px(info).min() > 30
    assert tracked.unwrapped._lookout is None


def test_the_table_has_a_dead_zone_and_survives_an_outlier(table):
    centre = table((10, -145), (10, -145))
    assert np.array_equal(table((6, -140), (6, -140)), centre)
    assert 0 < np.abs(table((45, -175), (6, -140)) - centre).max() < STEP_MM + 0.2
    assert np.array_equal(table(LOST, LOST), table(LOST, LOST, 20))
    assert np.abs(table((6, -140), (6, -140), 3) - (6, -140)).max() < 12.1


def test_the_table_keeps_both_tips_in_view_or_else_the_foremost(table):
    assert np.abs(table((10, -205), (10, -150), 9)[1] - (-205, -150)).max() < 34
    far = table((10, -250), LOST, 12)
    assert abs(far[1] + 250) < 26
    assert np.array_equal(table((10, -250), (10, -150)), far)


def test_a_catheter_that_is_left_behind_the_view_is_lost_until_the_wire_returns():
    wire = np.array([1, 0, 0, 0], np.float32)
    found = np.array([info["found"] for _, info in play(make("true"), [wire] * 20 + [-wire] * 14)])
    assert found[:, 0].all() and found[:8, 1].all() and not found[20, 1] and found[-1, 1]


@pytest.mark.parametrize("imaging", ["fluoro", "camera"])
def test_the_backdrop_is_fixed_to_the_anatomy(imaging):
    env = make("tracked", imaging=imaging, degrade=CLEAN, tracker=Reports((96.0, 5.0)))
    corner = corner_mm(env.reset(seed=3)[1])
    first = env.get_wrapper_attr("frame").astype(float)
    for _ in range(5):
        info = env.step(STILL)[4]
    pan = round((corner - corner_mm(info))[1] / env.unwrapped.viewport.mm_per_px)
    last = env.get_wrapper_attr("frame")[pan + 20 : -20, 20:-20]
    moved, unmoved = (np.abs(last - part[:, 20:-20]).mean() for part in (first[20 : -20 - pan], first[pan + 20 : -20]))
    assert pan > 80 and moved < 1.5 and unmoved > 2 * moved


@pytest.mark.parametrize(
    ("settings", "side", "scale"),
    [({}, 512, 80 / 512), ({"frame_size": 200}, 200, 0.4), ({"mm_per_px": 0.25}, 320, 0.25)],
)
def test_the_field_sets_the_frame(settings, side, scale):
    for scenario in ([LONG], [LONG, replace(LONG, name="twin")]):
        frame, info = make("frames", scenario, **settings).reset(seed=0)
        assert frame.shape == (side, side, 1) and info["calibration"][0, 0] == scale


def test_a_cohort_may_mix_fixed_and_panning_views():
    env = make("frames", [LONG, "phantom"])
    scales = [env.reset(options={"scenario": name})[1]["calibration"][0, 0] for name in ("long", "phantom")]
    assert scales == [80 / 512, 0.4]


@pytest.mark.parametrize("engine", ["rod", "pymunk"])
def test_motion_moves_what_is_seen_and_nothing_else(engine):
    runs = []
    for motion in (False, True):
        env = make("true", "phantom", engine=engine, motion=motion, shape_points=3)
        runs.append([info for _, info in play(env, [FORWARD / 4] * 30)] + [env.reset()[1]])
    for still, moving in zip(*runs, strict=True):
        assert moving["true_points_mm"][:, 0] - moving["motion_mm"] == pytest.approx(still["true_points_mm"][:, 0])
        assert np.array_equal(moving["points_mm"][1], moving["true_points_mm"][1])
        assert all(np.array_equal(still[key], moving[key]) for key in ("target_mm", "reward_progress", "shape_mm"))
    assert 1 < np.linalg.norm([info["motion_mm"] for info in runs[1]], axis=2).max() < 8


def test_motion_fades_away_from_the_heart():
    def largest_mm(heart_mm):
        env = make("true", replace(FIXED, heart_mm=heart_mm), motion=True)
        return np.linalg.norm([info["motion_mm"] for _, info in play(env, [STILL] * 40)], axis=2).max()

    assert largest_mm((0, -30, 0)) > 2 and largest_mm((0, -250, 0)) < 0.1


@pytest.mark.parametrize("imaging", ["fluoro", "camera"])
def test_vessels_and_devices_move_together_in_the_frames(imaging):
    scenario = replace(FIXED, view=View(box_mm=(-30, -70, 30, 0)), heart_mm=(0, -30, 0))
    env = make("frames", scenario, imaging=imaging, motion=DEEP_BREATHS, frame_size=192)
    env.reset(seed=1)
    motion, scene, viewport = env.unwrapped._motion, env.unwrapped.scene, env.unwrapped.viewport
    scenery, corner = scene._scenery, (-96, -96)
    scenery._still[:] = 1  # the vessels alone
    at_rest = scenery.at(corner)[0]
    places_px = np.mgrid[50:140:0.5, 50:140:10].reshape(2, -1).T
    farthest = 0.0
    for _ in range(8):
        info = env.step(STILL)[4]
        tip_px = true_tips_px(info)[0]
        assert np.linalg.norm(np.argwhere(scene.mask())[:, ::-1] - tip_px, axis=1).min() < 1.5
        moved_px = viewport.calibration.to_px(motion.moved(viewport.calibration.to_mm(places_px)))
        before, after = (
            cv2.remap(image, points[None].astype(np.float32), None, cv2.INTER_LINEAR)
            for image, points in ((at_rest, places_px), (scenery.at(corner, scene._sway())[0], moved_px))
        )
        assert np.abs(after - before).max() < 0.15 * np.ptp(at_rest)
        farthest = max(farthest, np.linalg.norm(info["motion_mm"][0]))
    assert farthest > 8


@pytest.mark.parametrize("observation", ["noisy", "frames", "tracked"])
def test_a_copy_pans_and_breathes_as_the_original(observation):
    env = make(observation, motion=True)
    play(env, [FORWARD] * 5)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env]
    ends = [[each.step(FORWARD)[0] for _ in range(4)] for each in copies]
    assert np.array_equal(ends[0], ends[2]) and np.array_equal(ends[1], ends[2])


@pytest.mark.parametrize("scenario", [LONG, replace(FIXED, view=View(box_mm=(-40, -80, 40, 0)))], ids=["pans", "fixed"])
def test_a_real_picture_lies_behind_the_vessels(scenario, tmp_path):
    stripes = 150 + 40 * np.sign(np.sin(np.arange(256) / 6))
    cv2.imwrite(str(tmp_path / "stripes.png"), np.tile(stripes[:, None], 256).astype(np.uint8))
    frame, info = make("frames", scenario, backgrounds=tmp_path, degrade=CLEAN, frame_size=192).reset(seed=0)
    middle = round(Calibration(info["calibration"]).to_px((0, -30))[0])
    inside, outside = frame[40:150, middle, 0].astype(float), frame[40:150, middle + 50, 0].astype(float)
    assert (inside < 0.92 * outside).all() and np.corrcoef(inside, outside)[0, 1] > 0.9 and np.ptp(outside) > 30


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"motion": "yes"}, "true, false or a table"),
        ({"motion": {"breathing": 3}}, "breathing is not a setting"),
        ({"motion": {"breathing_mm": [5, 2]}}, "the low end comes first"),
        ({"motion": {"beats_per_min": 0}}, "greater than 0"),
        ({"frame_size": 128, "mm_per_px": 0.4}, "80 x 80 mm"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(UserError, match=words):
        make("true", **settings)


def test_a_fixed_calibration_is_refused_for_a_view_that_pans():
    with pytest.raises(UserError, match="view pans"):
        TrackedObservation(make("frames"), mm_per_px=0.4)


def test_state_alone_loads_no_opencv():
    script = """
import sys, dataclasses, gymnasium
from cathgym.scenarios import load_scenario
from cathgym.scenarios.scenario import View
scenario = dataclasses.replace(load_scenario("phantom"), view=View(field_mm=60))
env = gymnasium.make("CathTrack-Phantom-v0", scenario=scenario, engine="rod", observation="noisy", motion=True)
env.reset(seed=0)
for _ in range(9):
    env.step([1, 0, 1, 0])
assert "cv2" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
