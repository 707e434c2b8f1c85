"""The virtual rig on its simulated clock: our tracker, the Grbl driver and the view check together."""

import csv
from contextlib import closing
from dataclasses import replace

import cv2
import faults
import gymnasium as gym
import numpy as np
import pytest

from cathgym import Calibration, UserError
from cathgym.agents.policies import load_policy
from cathgym.scenarios import load_scenario
from cathgym.testbed.supervision.view import ViewCheck, picture_of
from cathgym.testbed.supervisor import make_testbed
from cathgym.testbed.virtual.bench import Bench, true_calibration
from cathgym.testbed.virtual.grbl import FACTORY
from cathgym.testbed.virtual.simulated import SimulatedTestbed
from cathgym.trackers.io.recording import RecordingManifest
from cathgym.trackers.io.sources import Source

PUSH, PERIOD_S = np.array([0.4, 0, 0.4, 0]), 1 / 7.5


def opened(rig):
    env = make_testbed(config=str(rig.config), robot=rig.hardware())
    env.reset(seed=0)
    return closing(env)


def drive_until_stop(env, steps=40):
    for _ in range(steps):
        if reason := env.step(PUSH)[4]["stop_reason"]:
            return reason
    return ""


def test_the_bundled_policy_arrives_and_its_small_recording_replays(tmp_path, cli):
    outcome = faults.run(1, None, tmp_path)
    assert outcome.success and not outcome.false_success and not outcome.reason
    recording = min((tmp_path / "recordings").iterdir())
    steps = [frame.step for frame in Source(recording)]
    assert sum(path.stat().st_size for path in recording.rglob("*.*")) < 1e6 * steps[-1]["time_s"]
    replay = gym.make("CathTrack-Video-v0", source=str(recording))
    replay.reset()
    for step in steps[1:]:
        *_, ended, info = replay.step(np.zeros(4, np.float32))
        assert info["applied_action"] == pytest.approx(step["applied_action"], abs=1e-6)
        assert info["points_mm"] == pytest.approx(np.array(step["points_mm"]), abs=1e-3)
    assert ended
    cli("track", recording)
    with (tmp_path / "tips.csv").open() as table:
        tips = [float(row["t0_x_px"] or "nan") for row in csv.DictReader(table)]
    recorded = [
        step["points_px"][device][0][0] if step["found"][device] else np.nan for step in steps for device in (0, 1)
    ]
    assert tips == pytest.approx(recorded, abs=0.01, nan_ok=True)


@pytest.mark.parametrize(
    ("fault", "reason", "limit_s"),
    [
        ({"hidden": True}, "lost track", 0.8),
        ({"stale": True}, "stale", 0.5),
        ({"frozen": True}, "frozen", 0.5),
        ({"silent": True}, "silent", 0.5),
        ({"garbled": True}, "garbled", 0),
        ({"unplugged": True}, "robot fault", 0),
        ({"shift_px": (0, 8)}, "no longer fits", 0),
        ({"zoom": 1.15}, "no longer fits", 0),
    ],
)
def test_a_fault_stops_the_robot_and_latches(tmp_path, fault, reason, limit_s):
    rig = SimulatedTestbed(tmp_path)
    with opened(rig) as env:
        assert not drive_until_stop(env, 4)
        rig.inject(**fault)
        injected = rig.monotonic()
        assert reason in drive_until_stop(env) and reason in RecordingManifest.read(env.recording).stop_reason
        rig.inject()
        rig.sleep(0.3)
        assert reason in env.reset()[1]["stop_reason"] and reason in drive_until_stop(env)
        assert rig.emulator.planner.moved_at < injected + limit_s + 2 * PERIOD_S
        env.reset(options={"clear_stop": True})
        assert env.step(PUSH)[4]["applied_action"] == pytest.approx(PUSH, abs=0.01)


@pytest.mark.parametrize("has_picture", [True, False])
def test_a_camera_that_moved_before_the_run_is_caught_by_the_calibrations_picture(tmp_path, has_picture):
    rig = SimulatedTestbed(tmp_path)
    if not has_picture:
        (tmp_path / "virtual-calibration.toml").write_text(true_calibration().toml())
    rig.inject(shift_px=(8, 0))
    with opened(rig) as env:
        assert ("no longer fits" in drive_until_stop(env, 12)) == has_picture != rig.emulator.position().any()
        rig.inject()
        assert "no longer fits" in drive_until_stop(env)


def test_the_view_check_bears_lighting_a_hand_and_moving_devices():
    bench, nodes = Bench(3), load_scenario("phantom").tree.nodes_mm
    first = bench.photograph(0)
    check = ViewCheck(
        replace(true_calibration(), picture=picture_of(first)), first, nodes[:16, [0, 1, 3]], nodes[:, :2]
    )
    bench.push_by_hand(120, 100)
    frame = bench.photograph(0)
    dimmed = (frame * np.linspace(0.4, 0.9, 800)[:, None]).astype(np.uint8)
    hand = cv2.circle(frame.copy(), (150, 150), 220, (190, 140, 120), -1)
    assert [check.misfit(each, 1.5) for each in (frame, dimmed, hand)] == ["", "", ""]
    assert all("moved far" in check.misfit(each, 1.5) for each in (frame[::-1], np.zeros_like(frame)))
    with pytest.raises(UserError, match="damaged"):
        ViewCheck(Calibration(np.eye(3), picture=b"none"), first, np.zeros((0, 3)), nodes[:, :2])


def test_a_factory_machine_is_not_taken_for_a_late_or_slipping_one(tmp_path):
    rig = SimulatedTestbed(tmp_path, machine=FACTORY)
    with opened(rig) as env:
        infos = [env.step(np.array([1, 0.5, 1, 0]) * (1 if step < 25 else -1))[4] for step in range(35)]
        rig.sleep(2)
        applied_mm = sum(info["applied_action"][0] for info in infos) * 35 / 7.5
        assert not infos[-1]["stop_reason"] and applied_mm == pytest.approx(rig.emulator.position()[0], abs=0.05)


def test_a_policy_that_knows_one_anatomy_is_refused_on_another(tmp_path):
    phantom, policy = load_scenario("phantom"), load_policy("bundled")
    policy.check_anatomy(replace(phantom, name="mine", targets=phantom.targets[:1]))
    load_policy("bundled", "CathTrack-Arch-v0").check_anatomy(load_scenario("arch-3"))
    rig = SimulatedTestbed(tmp_path, scenario="arch-3")
    with pytest.raises(UserError, match="knows only the scenario 'phantom'"):
        policy.start(make_testbed(config=str(rig.config), robot=rig.hardware()), 0)
