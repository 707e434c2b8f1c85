"""Faults injected into the virtual testbed, which the environment reaches through the real drivers."""

import subprocess
import sys
import time
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from cathgym.agents.evaluation.testbed import run_trials
from cathgym.agents.policies import load_policy
from cathgym.testbed.diagnostics import training_settings
from cathgym.testbed.virtual.client import VirtualTestbed
from cathgym.testbed.virtual.server import true_calibration
from cathgym.trackers.io.recording import RecordingManifest
from cathgym.trackers.io.sources import Source

CREEP, PERIOD_S = np.array([0.1, 0, 0.1, 0]), 1 / 7.5
SLACK_S = 0.5  # the camera's latency, and a busy test machine; benchmarks/testbed.py holds the exact figures


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with closing(VirtualTestbed(tmp_path_factory.mktemp("rig"))) as rig:
        yield rig


def opened(rig, limits=""):
    rig.ask("inject", fault="")
    rig.place(1)
    config = rig.config.with_name("limited.toml")
    config.write_text(f"{rig.config.read_text()}\n[limits]\n{limits}")
    env = gym.make("CathTrack-Testbed-v0", config=str(config), disable_env_checker=True)
    env.reset(seed=0)
    return env


def drive_until_stop(env, action=CREEP):
    for _ in range(60):
        *_, truncated, info = env.step(action)
        if truncated:
            return info["stop_reason"]
    return ""


def test_the_calibration_undoes_tilt_and_lens(rig):
    points = np.random.default_rng(0).uniform(-90, 90, (200, 2))
    assert np.linalg.norm(rig.calibration.to_mm(true_calibration().to_px(points)) - points, axis=1).mean() < 0.3


def test_the_bundled_policy_arrives_and_its_recording_replays(rig):
    summary = run_trials(load_policy("bundled"), str(rig.config), range(2, 3), rig)
    assert summary["success_rate"] == 1 and not summary["stops"]
    steps = [frame.step for frame in Source(summary["recordings"][0])]
    replay = gym.make("CathTrack-Video-v0", source=summary["recordings"][0])
    replay.reset()
    for step in steps[1:]:
        *_, ended, info = replay.step(np.zeros(4, np.float32))
        assert info["applied_action"] == pytest.approx(step["applied_action"], abs=1e-6)
        assert info["points_mm"] == pytest.approx(np.array(step["points_mm"]), abs=1e-3)
    assert ended


@pytest.mark.parametrize(
    ("fault", "reason", "limit_s"),
    [
        ("hidden", "lost track", 0.8),
        ("stale", "stale", 0.5),
        ("frozen", "frozen", 0.5),
        ("silent", "silent", 0.5),
    ],
)
def test_a_fault_stops_the_robot_and_latches(rig, fault, reason, limit_s):
    with opened(rig) as env:
        env.step(CREEP)
        injected = rig.ask("inject", fault=fault)
        assert reason in drive_until_stop(env)
        recording = env.get_wrapper_attr("recording")
        rig.ask("inject", fault="")
        time.sleep(0.3)
        assert reason in env.reset()[1]["stop_reason"] and reason in drive_until_stop(env)
        assert rig.ask("truth")["moved_at"] < injected + limit_s + 2 * PERIOD_S + SLACK_S
        assert reason in RecordingManifest.read(recording).stop_reason and list(Source(recording))
        env.reset(options={"clear_stop": True})
        assert env.step(CREEP)[4]["applied_action"] == pytest.approx(CREEP, abs=0.01)


def test_pushing_that_does_not_move_the_tip_stops(rig):
    with opened(rig, "stall_mm = 8") as env:
        rig.ask("inject", fault="slipping")
        assert "stall" in drive_until_stop(env, 5 * CREEP)


def test_a_nan_action_moves_nothing(rig):
    with opened(rig) as env:
        before = rig.ask("truth")["position"]
        assert "finite" in drive_until_stop(env, np.array([1, np.nan, 0, 0]))
        assert rig.ask("truth")["position"] == before


def test_an_exception_stops_and_latches(rig, monkeypatch):
    with opened(rig) as env:
        monkeypatch.setattr(env.get_wrapper_attr("tracker"), "update", lambda frame: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            env.step(CREEP)
        assert "ZeroDivisionError" in env.unwrapped.stop_reason


def test_limits_hold_and_reset_moves_only_when_asked(rig):
    with opened(rig, "lead_mm = 25\ninsertion_mm = 50") as env:
        start = np.array(rig.ask("truth")["position"])
        applied = [env.step(np.array([1, 0, i > 5, 0]))[4]["applied_action"] for i in range(12)]
        assert applied[0][0] == pytest.approx(20 / 35, abs=0.01) and applied[5][0] == pytest.approx(0, abs=0.01)
        assert applied[-1][0] == pytest.approx(0, abs=0.01) and rig.ask("truth")["inserted_mm"][0] == pytest.approx(
            50, abs=5
        )
        time.sleep(0.2)
        pushed = rig.ask("truth")["position"]
        env.reset()
        assert rig.ask("truth")["position"] == pushed
        env.reset(options={"home": True})
        assert rig.ask("truth")["position"] == pytest.approx(start, abs=7)


def test_a_sheathed_wire_is_not_a_lost_track(rig):
    with opened(rig) as env:
        infos = [env.step(np.array([0, 0, i < 11, 0]))[4] for i in range(20)]
        assert infos[-1]["sheathed"] and not infos[-1]["stop_reason"]


def test_a_killed_controller_leaves_nothing_moving(rig):
    rig.place(1)
    script = f"""import gymnasium as gym
env = gym.make("cathgym:CathTrack-Testbed-v0", config={str(rig.config)!r})
env.reset()
for i in range(99):
    env.step([0.2, 0, 0.2, 0])
    if i == 5:
        print(env.get_wrapper_attr("recording"), flush=True)"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as controller:
        recording = controller.stdout.readline().strip()
        controller.kill()
    killed = time.monotonic()
    time.sleep(0.6)
    assert killed - 1 < rig.ask("truth")["moved_at"] < killed + 2 * PERIOD_S
    assert len(list(Source(recording))) >= 3


def test_check_finds_the_camera_and_moves_nothing_unasked(rig, cli, tmp_path):
    before = rig.place(1) and rig.ask("truth")["position"]
    cli("testbed", "check", "--config", rig.config, "--out", "check.toml")
    assert "size_px = [800, 640]" in (tmp_path / "check.toml").read_text() and rig.ask("truth")["position"] == before
    assert gym.make("CathTrack-Phantom-v0", observation="noisy", **training_settings(tmp_path / "check.toml")).reset()


def test_an_unplugged_port_stops(rig):  # last: the port does not come back
    with opened(rig) as env:
        rig.ask("inject", fault="unplugged")
        assert "robot fault" in drive_until_stop(env)
