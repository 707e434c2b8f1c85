"""Runs in real time, through the real serial port and stream reader."""

import json
import subprocess
import sys
import threading
import time
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from plain_rig import CALIBRATION, TARGET, TARGET_MM, PlainRobot

from cathgym.agents.evaluation.testbed import run_trials
from cathgym.agents.policies import load_policy
from cathgym.cli import run
from cathgym.testbed.diagnostics import training_settings
from cathgym.testbed.virtual.bench import true_calibration
from cathgym.testbed.virtual.client import VirtualTestbed
from cathgym.testbed.virtual.files import write_testbed
from cathgym.trackers.io.live_view import LiveView
from cathgym.trackers.io.recording import RecordingManifest
from cathgym.trackers.io.sources import Source

CREEP, PERIOD_S = np.array([0.1, 0, 0.1, 0]), 1 / 7.5
SLACK_S = 0.5  # the camera's latency, and a busy test machine; the simulated clock's tests hold the exact figures


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with closing(VirtualTestbed(tmp_path_factory.mktemp("rig"))) as rig:
        yield rig


def opened(rig):
    rig.ask("inject")
    rig.place(1)
    env = gym.make("CathTrack-Testbed-v0", config=str(rig.config), disable_env_checker=True)
    env.reset(seed=0)
    return env


def drive_until_stop(env):
    for _ in range(60):
        if reason := env.step(CREEP)[4]["stop_reason"]:
            return reason
    return ""


def test_the_calibration_undoes_tilt_and_lens(rig):
    points = np.random.default_rng(0).uniform(-90, 90, (200, 2))
    assert np.linalg.norm(rig.calibration.to_mm(true_calibration().to_px(points)) - points, axis=1).mean() < 0.3


def test_the_bundled_policy_arrives(rig):
    summary = run_trials(load_policy("bundled"), str(rig.config), range(2, 3), rig, ("left vertebral", 25), name="ours")
    assert summary["success_rate"] == 1 and not summary["stops"]
    assert RecordingManifest.read(rig.config.parent / summary["recordings"][0]).settings["policy"] == "ours"


def test_a_users_robot_with_a_lock_and_a_drawn_picture_arrives(tmp_path):
    robot, ended = PlainRobot((TARGET_MM - 20, 0), devices=1), threading.Event()
    with closing(LiveView()) as view:

        def film():
            while not ended.wait(0.05):
                view.show(robot.picture(robot.inserted_mm))

        threading.Thread(target=film).start()
        try:
            config = write_testbed(tmp_path, CALIBRATION, view.url, "none", {"robot": {"devices": 1}})
            with gym.make("CathTrack-Testbed-v0", config=str(config), robot=robot) as env:
                env.reset(options={"target": TARGET})
                assert any(env.step(np.array([0.3, 0], np.float32))[2] for _ in range(40))
        finally:
            ended.set()


@pytest.mark.parametrize(("fault", "reason", "limit_s"), [("hidden", "lost track", 0.8), ("frozen", "frozen", 0.5)])
def test_a_fault_stops_the_robot(rig, fault, reason, limit_s):
    with opened(rig) as env:
        env.step(CREEP)
        injected = rig.ask("inject", **{fault: True})
        assert reason in drive_until_stop(env)
        assert rig.ask("truth")["moved_at"] < injected + limit_s + 2 * PERIOD_S + SLACK_S


def test_a_garbled_status_is_a_stop_with_status_3(rig, tmp_path, capfd):
    rig.ask("inject")
    rig.place(1)
    timer = threading.Timer(1.5, rig.ask, ["inject"], {"garbled": True})
    timer.start()
    status = run(["testbed", "run", "random", "--config", str(rig.config), "--json"])
    timer.join()
    rig.ask("inject")
    out, err = capfd.readouterr()
    assert status == 3 and "stopped: robot fault: Grbl" in err and (not out or json.loads(out)["stops"])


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
    text = (tmp_path / "check.toml").read_text()
    assert "size_px = [800, 640]" in text and '"fits the calibration"' in text
    assert rig.ask("truth")["position"] == before
    assert gym.make("CathTrack-Phantom-v0", observation="noisy", **training_settings(tmp_path / "check.toml")).reset()


def test_an_unplugged_port_stops(rig):  # last: the port does not come back
    with opened(rig) as env:
        rig.ask("inject", unplugged=True)
        assert "robot fault" in drive_until_stop(env)
