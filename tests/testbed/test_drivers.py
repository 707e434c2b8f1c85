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
from cathgym.testbed.virtual.grbl import GrblEmulator


def grbl(emulator, **settings):
    robot = make_robot(RobotSettings(driver="grbl", port=emulator.port, **settings), 0.5)
    robot.open()
    return closing(robot)


def test_grbl_moves_each_axis_by_its_scale():
    emulator = GrblEmulator()
    with grbl(emulator, axes="ZAXY", scales=(2, 1, -1, 10)) as robot:
        assert robot.move(np.array([10, 1, 20, -1.0]), 0.1) == pytest.approx([10, 1, 20, -1])
        time.sleep(0.2)
        assert emulator.position() == pytest.approx([-2, -1, 2, 0.1])
    emulator.unplug()


def test_a_slow_machine_builds_no_backlog():
    emulator, commanded = GrblEmulator(top_speed=5), 0
    with grbl(emulator) as robot:
        for _ in range(15):
            commanded += 0.05 * robot.move(np.array([40.0, 0, 0, 0]), 0.05)[0]
            time.sleep(0.05)
        assert commanded - emulator.position()[0] < 8
    emulator.unplug()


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
            while not (applied := robot.move(np.array([20, 1.0]), 0.01)).any():
                pass
            assert busy.wait(1) and frames == [(0x81, 0x88, -10, -1, 0x80)] and applied[0] == pytest.approx(10)
            assert not robot.move(np.ones(2), 0.1).any()
            time.sleep(0.6)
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
    assert "residual 0.00" in cli("testbed", "calibrate", "frame.png", "--points", "points.csv")
    calibration = Calibration.of("calibration.toml")
    assert calibration.to_mm(pixels) == pytest.approx(truth.to_mm(pixels), abs=0.01)
    assert (tmp_path / "calibration-overlay.png").is_file()
    with pytest.raises(ValueError, match="made at 320x240"):
        calibration.check_size(np.zeros((480, 640)))
