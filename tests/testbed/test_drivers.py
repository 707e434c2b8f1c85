import os
import select
import struct
import threading
import time
import tty
from contextlib import closing

import cv2
import numpy as np
import pytest

from cathgym import Calibration
from cathgym.testbed.config import RobotSettings, read_config
from cathgym.testbed.drivers.factory import make_robot
from cathgym.testbed.drivers.grbl import Grbl
from cathgym.testbed.drivers.robot import RobotFault
from cathgym.testbed.virtual.grbl import FACTORY, QUICK, GrblEmulator
from cathgym.testbed.virtual.simulated import SimulatedClock, SimulatedPort

PERIOD_S = 1 / 7.5


def grbl(machine=QUICK, joining_s=0.0, **settings):
    clock = SimulatedClock()
    emulator = GrblEmulator(clock, machine, joining_s)
    robot = Grbl(RobotSettings(driver="grbl", **settings), 0.5, SimulatedPort(emulator, clock), clock)
    robot.open()
    return robot, emulator, clock


def test_grbl_moves_each_axis_by_its_scale():
    robot, emulator, clock = grbl(axes="ZAXY", scales=(2, 1, -1, 10))
    assert robot.move(np.array([10, 1, 20, -1.0]), 0.1) == pytest.approx([10, 1, 20, -1])
    clock.sleep(0.2)
    assert emulator.position() == pytest.approx([-2, -1, 2, 0.1])
    assert robot.position() == pytest.approx([1, 0.1, 2, -0.1])


def test_the_emulator_shows_the_backlog_that_plain_jogs_build():
    clock = SimulatedClock()
    emulator = GrblEmulator(clock, FACTORY)
    for _ in range(5):
        assert emulator.exchange(b"$J=G91 G21 X2.667 F1200\n") == b"ok\r\n"
        clock.sleep(PERIOD_S)
    assert emulator.position()[0] == pytest.approx(10 * (5 * PERIOD_S) ** 2 / 2, abs=0.1)
    clock.sleep(3)
    assert emulator.position()[0] == pytest.approx(13.335) and emulator.planner.fastest == pytest.approx(500 / 60)


@pytest.mark.parametrize("turns_every", [99, 7, 2])
@pytest.mark.parametrize("listed", [True, False])
def test_a_factory_machine_runs_on_for_under_3_mm_and_is_reported_truly(turns_every, listed, monkeypatch):
    if not listed:
        monkeypatch.setattr(GrblEmulator, "_listing", lambda self: [])
    for last in (3, 8, 15, 30):
        (robot, emulator, clock), taken = grbl(FACTORY), 0
        for step in range(last):
            clock.sleep(PERIOD_S)
            assert robot.position() == pytest.approx(emulator.position(), abs=1e-3)
            taken += PERIOD_S * robot.move(np.array([20.0, 1, 5, 0]) * (-1) ** (step // turns_every), PERIOD_S)[0]
        way = [clock.sleep(0.01) or emulator.position()[0] for _ in range(300)]
        assert np.abs(np.diff(way)).sum() <= 3 and way[-1] == pytest.approx(taken, abs=0.02)
    assert turns_every < 99 or taken > 15  # and it is no slower than it need be


def test_the_speed_limit_holds_where_the_feed_leaves_rotary_axes_out():
    robot, emulator, clock = grbl(QUICK | {376: 1, 701: 1}, scales=(1, 1, 1, 57.3 / 5))
    for speed in (5, 5, 0.001, 5):
        robot.move(np.array([speed, 0, 0, 3.0]), PERIOD_S)
        clock.sleep(1.5 * PERIOD_S)
    assert emulator.planner.fastest == pytest.approx(5, abs=0.05) and b"Idle" in emulator.exchange(b"?")


def test_an_alarm_is_cleared_only_when_asked_and_a_talking_controller_is_waited_for():
    with pytest.raises(RobotFault, match=r"robot\.unlock"):
        grbl(QUICK | {22: 1})
    robot, emulator, _ = grbl(QUICK | {22: 1}, joining_s=40, unlock=True)
    assert not emulator.position().any() and robot.move(np.ones(4), 0.1).all()
    with pytest.raises(RobotFault, match="inches"):
        grbl(QUICK | {13: 1})


def test_a_garbled_or_impossible_report_is_a_fault():
    robot, emulator, _ = grbl()
    emulator.planner.position = np.array([50.0, 0, 0, 0])
    with pytest.raises(RobotFault, match="not sent to"):
        robot.position()
    emulator.garbled = True
    with pytest.raises(RobotFault, match="garbled"):
        robot.position()


def test_cathsim_frames_and_its_stale_done():
    master, slave = os.openpty()
    tty.setraw(slave)
    frames, busy, ended = [], threading.Event(), threading.Event()

    def firmware():
        while not ended.is_set():
            if select.select([master], [], [], 0.001)[0]:
                frames.append(struct.unpack(">BBiiB", os.read(master, 11)))
                busy.set()
            if not busy.is_set():
                os.write(master, b"done\r\n")

    thread = threading.Thread(target=firmware)
    thread.start()
    try:
        with closing(make_robot(RobotSettings(driver="cathsim", port=os.ttyname(slave), devices=1), 0.1)) as robot:
            robot.open()
            time.sleep(0.05)  # old lines pile up
            while not (applied := robot.move(np.array([20, 10.0]), 0.05)).any():
                pass
            assert busy.wait(1) and frames == [(0x81, 0x88, 10, 6, 0x80)] and applied[0] == pytest.approx(2)
            assert not robot.move(np.ones(2), 0.1).any()
            time.sleep(0.7)
            with pytest.raises(OSError, match="silent"):
                robot.move(np.ones(2), 0.1)
    finally:
        ended.set()
        thread.join()


def test_the_default_robot_only_prints(tmp_path, capsys):
    (tmp_path / "t.toml").write_text('format_version = 1\ncalibration = "c.toml"\n[camera]\nsource = 0')
    config = read_config(tmp_path / "t.toml")
    make_robot(config.robot, 1).move(np.ones(4), 0.1)
    assert "dry run" in capsys.readouterr().err and config.calibration == str(tmp_path / "c.toml")


@pytest.mark.parametrize(
    ("matrix", "count"),
    [
        ([[0, -0.3, 9], [0.3, 0, 5], [0, 0, 1]], 2),
        ([[-0.3, 0, 9], [0, 0.3, 5], [0, 0, 1]], 3),
        ([[0.3, 0.1, 9], [0, 0.4, 5], [4e-4, 0, 1]], 5),
    ],
)
def test_landmarks_give_scale_mirror_and_tilt(cli, tmp_path, matrix, count):
    truth, pixels = (
        Calibration.of(matrix),
        np.array([(10, 10), (300, 200), (20, 220), (290, 30), (150, 100.0)]),
    )
    cv2.imwrite("frame.png", np.full((240, 320), 128, np.uint8))
    np.savetxt(
        "points.csv",
        np.hstack([pixels, truth.to_mm(pixels)])[:count],
        delimiter=",",
        header="x_px,y_px,x_mm,y_mm",
        comments="",
    )
    (tmp_path / "calibration-overlay.png").write_bytes(b"the user's")
    assert "residual 0.00" in cli("testbed", "calibrate", "frame.png", "--points", "points.csv")
    calibration = Calibration.of("calibration.toml")
    assert calibration.to_mm(pixels) == pytest.approx(truth.to_mm(pixels), abs=0.01)
    assert (tmp_path / "calibration-overlay.png").read_bytes() == b"the user's"
    assert (tmp_path / "calibration-overlay-2.png").is_file() and calibration.picture
    with pytest.raises(ValueError, match="made at 320x240"):
        calibration.check_size(np.zeros((480, 640)))


def test_a_plain_scale_is_stored_and_read_back(tmp_path):
    (tmp_path / "scale.toml").write_text(Calibration.scale(0.4).toml())
    assert Calibration.of(tmp_path / "scale.toml").to_mm([10, 5]) == pytest.approx([4, 2])
