"""Each sentence of the manual's safety section, on a plain rig with a simulated clock."""

import json

import numpy as np
import pytest
from plain_rig import TARGET_MM, PlainRig

from cathgym import UserError
from cathgym.testbed.diagnostics import check_testbed
from cathgym.trackers.io.recording import RecordingManifest, recorded_steps

BOTH, WIRE, CATHETER, CREEP = [1, 0, 1, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0.1, 0, 0.1, 0]
DEEP = (110, 90)


@pytest.fixture
def make(tmp_path):
    rigs = []

    def opened(*arguments, **settings):
        rigs.append(PlainRig(tmp_path, *arguments, **settings))
        rigs[-1].reset()
        return rigs[-1]

    yield opened
    for rig in rigs:
        rig.env.close()


@pytest.mark.parametrize("devices", [1, 2])
def test_a_plain_drawn_wire_arrives(make, devices):
    rig = make(devices=devices, exact=False)
    info = rig.drive(BOTH[: 2 * devices])
    assert info["is_success"] and abs(rig.robot.inserted_mm[0] - TARGET_MM) < 5


@pytest.mark.parametrize(("play_mm", "gain", "late_s"), [(4, 1, 0.15), (0, 0.8, 0.15), (1, 1.2, 0.15), (0, 1, 0.45)])
def test_backlash_and_an_imperfect_drive_stop_nothing(make, play_mm, gain, late_s):
    rig = make()
    rig.robot.play_mm, rig.robot.gains[:], rig.late_s = play_mm, gain, late_s
    assert not rig.drive(lambda step: np.multiply(BOTH, 0.6 * np.sin(step / 3) + 0.05), 100)["stop_reason"]
    assert rig.drive(np.multiply(BOTH, 0.3))["is_success"]


def test_a_wire_that_buckles_for_a_moment_stops_nothing(make):
    rig = make()
    rig.drive(BOTH, 10)
    rig.robot.gains[0] = 0
    rig.drive(WIRE, 6)
    rig.robot.gains[0] = 1
    rig.robot.inserted_mm = rig.robot.inserted_mm + np.array([16, 0])
    assert rig.drive(BOTH)["is_success"]


@pytest.mark.parametrize(
    ("gains", "action", "reason"),
    [
        ((0, 1), WIRE, "stall: the guidewire"),
        ((1, 0), BOTH, "stall: the catheter"),
        ((0, 1), lambda step: [1 if step % 8 < 4 else -1, 0, 0, 0], "stall: the guidewire"),
        ((0, 0), [-1, 0, -1, 0], "stall"),
        ((-1, 1), [-1, 0, 0, 0], "guidewire's tip moves the wrong way"),
        ((1, -1), CATHETER, "catheter's tip moves the wrong way"),
        ((2, 1), [0.5, 0, 0, 0], "guidewire's tip moves farther"),
        ((2, 2), [-0.5, 0, -0.5, 0], "tip moves farther"),
    ],
)
def test_a_tip_that_answers_wrongly_stops_the_robot(make, gains, action, reason):
    rig = make()
    rig.drive(BOTH, 15)
    rig.drive(np.zeros(4), 4)
    rig.robot.gains = np.array(gains)
    rig.drive(action, 1)  # the fault shows in the next frame
    driven, inserted = rig.robot.driven_mm.copy(), rig.robot.inserted_mm
    assert reason in rig.drive(action)["stop_reason"]
    faulty = np.not_equal(gains, 1)
    assert np.abs([rig.robot.driven_mm - driven, rig.robot.inserted_mm - inserted])[:, faulty].max() <= 25


def test_a_swinging_tip_does_not_hide_a_slipping_drive(make, monkeypatch):
    rig = make()
    rig.drive(BOTH, 10)
    driven, rig.robot.gains[0], still = rig.robot.driven_mm[0], 0, rig.tracker.update
    swing = lambda: np.array([[(12 * np.sin(3 * rig.monotonic()), 0)], [(0, 0)]])  # noqa: E731
    monkeypatch.setattr(rig.tracker, "update", lambda frame: still(frame) + swing())
    assert rig.drive([1, 1, 0, 0])["stop_reason"] and rig.robot.driven_mm[0] - driven <= 25


@pytest.mark.parametrize("inserted_mm", [(TARGET_MM, 100), (60, 60)])
def test_a_still_line_is_no_device_and_no_arrival(make, inserted_mm):
    rig = make(inserted_mm)
    rig.robot.gains[:] = 0
    assert not rig.drive(np.zeros(4), 15)["is_success"]
    info = rig.drive(WIRE)
    assert "stall" in info["stop_reason"] and not info["is_success"] and rig.robot.driven_mm[0] <= 15


@pytest.mark.parametrize(("short_mm", "frames"), [(25, 1), (25, 99), (9, 99)])
def test_a_stray_detection_at_the_target_is_no_arrival(make, short_mm, frames):
    rig = make((TARGET_MM - short_mm - 8, 100))
    rig.drive(WIRE, 3)
    rig.drive(np.zeros(4), 3)
    rig.tracker.stray_mm = TARGET_MM
    assert not rig.drive([0.1, 0, 0, 0], frames)["is_success"]
    rig.tracker.stray_mm = None
    assert rig.drive(np.multiply(WIRE, 0.5))["is_success"] == (frames == 1)


@pytest.mark.parametrize("late_s", [1.0, 2.0])
@pytest.mark.parametrize("action", [BOTH, CREEP])
@pytest.mark.parametrize("healthy_steps", [0, 20])
def test_late_frames_stop_the_robot(make, late_s, action, healthy_steps):
    rig = make()
    if healthy_steps:
        rig.drive(action, healthy_steps)
    began_s, driven, rig.late_s = rig.monotonic(), rig.robot.driven_mm.copy(), late_s
    assert "late frames" in rig.drive(action)["stop_reason"]
    assert rig.monotonic() - began_s < 3.4 and (rig.robot.driven_mm - driven).max() <= 25


@pytest.mark.parametrize("shift_px", [(20, 0), (0, 20)])
def test_a_shift_of_a_blank_view_stops_the_robot(make, monkeypatch, shift_px):
    rig = make()
    rig.drive(np.multiply(BOTH, 0.3), 10)
    still = rig.tracker.update
    monkeypatch.setattr(rig.tracker, "update", lambda frame: still(frame) + shift_px)
    assert "too blank" in rig.drive(np.multiply(BOTH, 0.3))["stop_reason"]


def test_a_wire_that_is_taken_for_the_catheter_does_not_vouch_for_it(make, monkeypatch):
    rig = make()
    still = rig.tracker.update
    monkeypatch.setattr(rig.tracker, "update", lambda frame: still(frame)[[0, 0]])
    rig.env.guard.forget()
    rig.reset()
    assert not rig.drive(WIRE, 15)["stop_reason"] and rig.robot.driven_mm[0] > 30
    for inserted_mm in (rig.robot.inserted_mm, np.array([34.0, 16])):
        rig.robot.inserted_mm, rig.robot.gains[1], driven = inserted_mm, 0, rig.robot.driven_mm[1]
        rig.after(rig.monotonic() + 0.5, np.inf)
        rig.reset(clear_stop=True)
        assert "Only one tip" in rig.drive(BOTH)["stop_reason"] and rig.robot.driven_mm[1] - driven <= 25


def test_a_wire_that_the_first_frame_missed_is_taken_up(make):
    rig = make((140, 60))
    rig.env.guard.forget()
    rig.tracker.stray_mm = 60
    rig.reset()
    rig.tracker.stray_mm = None
    assert rig.drive(np.multiply(WIRE, 0.5))["is_success"]


def test_a_robot_that_blocks_is_stopped(make, monkeypatch):
    rig = make()
    monkeypatch.setattr(rig.robot, "move", lambda speeds, duration_s: rig.sleep(1.5) or speeds)
    assert "silent for 1.5 s" in rig.drive(BOTH, 1)["stop_reason"]


def test_a_tip_outside_the_vessels_stops_the_robot(make, monkeypatch):
    rig = make()
    still = rig.tracker.update
    monkeypatch.setattr(rig.tracker, "update", lambda frame: still(frame) + np.array([45, 0]))
    rig.reset()
    assert "outside the vessels" in rig.drive(BOTH)["stop_reason"] and rig.robot.driven_mm.max() < 3


def test_nothing_moves_before_a_tip_is_seen_and_a_lost_track_stops(make):
    rig = make()
    rig.hidden = True
    assert "lost track" in rig.drive(BOTH)["stop_reason"] and rig.robot.driven_mm.max() <= 20
    driven = rig.robot.driven_mm.copy()
    rig.reset(clear_stop=True)
    assert rig.drive(BOTH, 1)["held"] == "no tip has been seen yet"
    assert "lost track" in rig.drive(BOTH)["stop_reason"] and (rig.robot.driven_mm == driven).all()


def test_a_sheathed_wire_is_not_a_lost_track(make):
    rig = make()
    info = rig.drive(lambda step: np.multiply(CATHETER, step < 12), 30)
    assert info["sheathed"] and not info["stop_reason"]


@pytest.mark.parametrize(
    ("inserted_mm", "gains", "action", "limits"),
    [
        ((34, 16), (1, 1), BOTH, {"insertion_mm": 70}),
        ((60, 16), (2, 2), BOTH, {"insertion_mm": 70}),
        ((94, 110), (1, 1), BOTH, {"insertion_mm": 120}),
        ((94, 100), (1, 1), WIRE, {"insertion_mm": 120}),
        ((34, 16), (1, 1), [1, 0, -1, 0], {"lead_mm": 40}),
        ((100, 62), (1, -1), BOTH, {"lead_mm": 40}),
        ((100, 62), (1, 0), BOTH, {"lead_mm": 40}),
        ((100, 62), (0, 1), [-1, 0, -1, 0], {"lead_mm": 40}),
    ],
)
def test_limits_hold_on_what_is_seen(make, inserted_mm, gains, action, limits):
    rig = make(inserted_mm, **limits)
    rig.robot.gains[:] = gains
    info = rig.drive(action, 40)
    wire, catheter = rig.robot.inserted_mm
    reached, (name, limit) = max(wire, catheter) if "insertion_mm" in limits else wire - catheter, *limits.items()
    assert limit - 20 < reached < limit + (1 if gains == (1, 1) else 10)
    assert gains != (1, 1) or (not info["stop_reason"] and info["held"] == f"at limits.{name}")


def test_too_fast_a_move_is_slowed_as_a_whole(make):
    assert make().drive([1, 0.5, 0.5, 0], 1)["applied_action"] == pytest.approx(np.multiply([1, 0.5, 0.5, 0], 20 / 35))


def test_a_reset_moves_nothing_and_forgives_no_stall(make):
    rig = make()
    rig.robot.gains[:] = 0
    for _ in range(4):
        rig.drive(WIRE, 4)
        rig.reset()
    assert rig.robot.driven_mm[0] <= 15


@pytest.mark.parametrize(
    ("inserted_mm", "limits", "home_mm"),
    [(DEEP, {}, (34, 16)), ((50, 100), {}, (34, 16)), (DEEP, {"lead_mm": 10}, (26, 16)), ((20, 10), {}, (34, 16))],
)
def test_homing_ends_at_the_starts_and_is_recorded(make, tmp_path, inserted_mm, limits, home_mm):
    rig = make(inserted_mm, **limits)
    assert not rig.reset(home=True)["stop_reason"] and rig.robot.inserted_mm == pytest.approx(home_mm, abs=3)
    (recording,) = tmp_path.glob("recordings/*-home")
    pulled = sum(step["applied_action"][0] for step, _ in recorded_steps(recording)) * 35 / 7.5
    assert RecordingManifest.read(recording).stop_reason == "homed" and pulled == pytest.approx(rig.robot.driven_mm[0])


@pytest.mark.parametrize(
    ("hidden", "gains", "reason", "most_mm"),
    [(True, (1, 1), "lost track", 0), (False, (-1, 1), "wrong way", 10), (False, (1, -1), "wrong way", 10)],
)
def test_homing_stops_as_any_move_does(make, hidden, gains, reason, most_mm):
    rig = make((140, 100))
    rig.hidden, rig.robot.gains[:] = hidden, gains
    assert reason in rig.reset(home=True)["stop_reason"] and (rig.robot.inserted_mm - (140, 100)).max() <= most_mm
    assert hidden != rig.robot.driven_mm.any()


@pytest.mark.parametrize("homing", [False, True])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_stops_and_latches_until_cleared(make, monkeypatch, homing, error):
    rig = make(DEEP)

    def fail(*_):
        raise error

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(rig.robot, "move", fail)
        rig.reset(home=True) if homing else rig.drive(BOTH)
    assert rig.robot.stops and rig.reset(home=True)["stop_reason"] == error.__name__
    assert rig.drive(BOTH)["stop_reason"] and not rig.robot.driven_mm.any()
    rig.reset(clear_stop=True)
    assert rig.drive(CREEP, 1)["applied_action"] == pytest.approx(CREEP)


def test_a_slow_policy_is_told_why(make):
    rig = make()
    infos = [rig.sleep(0.7) or rig.drive(BOTH, 1) for _ in range(3)]
    assert "slow policy" in infos[0]["held"] and "0.70 s" in infos[2]["stop_reason"] and not rig.robot.driven_mm.any()


def test_a_bad_action_or_a_way_round_the_supervisor_moves_nothing(make):
    rig = make()
    assert "supervisor" in rig.env.unwrapped.step(np.ones(4))[4]["held"]
    assert "finite" in rig.drive([1, np.nan, 0, 0])["stop_reason"] and not rig.robot.driven_mm.any()


def test_a_full_disk_and_closing_stop_the_robot(make):
    rig = make()
    frames = rig.env.recording / "frames"
    frames.rename(frames.with_name("gone"))
    with pytest.raises(OSError, match="cannot record"):
        rig.drive(np.zeros(4), 500)
    assert "cannot record" in rig.env.unwrapped.stop_reason
    stops = rig.robot.stops
    rig.env.close()
    assert rig.robot.stops > stops


@pytest.mark.parametrize("gains", [(1, 1), (2, -1)])
def test_check_measures_a_wrong_gain_under_supervision(make, tmp_path, gains):
    rig = make((60, 30))
    rig.robot.gains[:], rig.robot.play_mm = gains, 1.0
    findings = check_testbed(rig.env, move=True)
    assert [axis.gain for axis in findings.axes] == pytest.approx(gains, abs=0.1) and "too blank" in findings.view
    steps = [json.loads(line) for path in tmp_path.glob("recordings/*/steps.jsonl") for line in path.open()]
    assert sum(abs(step["applied_action"][0]) for step in steps) * 35 / 7.5 == pytest.approx(48, abs=1)


def test_check_says_when_an_axis_moves_nothing(make):
    rig = make((60, 30))
    rig.robot.gains[0] = 0
    with pytest.raises(UserError, match="guidewire advance did not move"):
        check_testbed(rig.env, move=True)
