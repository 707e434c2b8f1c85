"""The virtual testbed: calibration error, a Grbl machine's run-on, and a long run in real time.

python benchmarks/testbed.py [MINUTES]
"""

import resource
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np

from cathgym.testbed.config import RobotSettings
from cathgym.testbed.drivers.factory import make_robot
from cathgym.testbed.virtual.bench import true_calibration
from cathgym.testbed.virtual.client import VirtualTestbed
from cathgym.testbed.virtual.grbl import FACTORY, GrblEmulator
from cathgym.testbed.virtual.terminal import Terminal

ENV, PERIOD_S = "cathgym:CathTrack-Testbed-v0", 1 / 7.5


def run_on() -> None:
    """A machine at factory settings is driven flat out through the real serial port, and then never spoken to again."""
    run_on_mm = []
    for steps in (3, 6, 12, 24):
        emulator = GrblEmulator(time, FACTORY)
        with closing(Terminal(emulator)) as terminal:
            with closing(make_robot(RobotSettings(driver="grbl", port=terminal.port), 0.5)) as robot:
                robot.open()
                for _ in range(steps):
                    time.sleep(PERIOD_S)
                    robot.move(np.array([20.0, 0, 0, 0]), PERIOD_S)
            with terminal.lock:
                abandoned_mm, speed = emulator.position()[0], emulator.planner.speed
            time.sleep(1.5)
        run_on_mm.append(emulator.position()[0] - abandoned_mm)
    print(f"Grbl at factory settings: {speed:.1f} mm/s, and at most {max(run_on_mm):.2f} mm after the host is gone")


def long_run(rig: VirtualTestbed, minutes: float) -> None:
    """The devices shuttle up and down the aorta, and reset only where an episode runs out of time."""
    rig.place(1)
    with gym.make(ENV, config=str(rig.config), disable_env_checker=True) as env:
        env.reset(seed=0)
        for third in range(3):
            started, steps, latencies = time.monotonic(), 0, []
            while time.monotonic() - started < 20 * minutes or steps % 40:
                way = 0.3 if steps % 40 < 20 else -0.3
                *_, truncated, info = env.step(np.array([way, 0.3, way, 0]))
                steps += 1
                latencies.append(env.get_wrapper_attr("latency_s"))
                if truncated:
                    if info["stop_reason"]:
                        print("stopped:", info["stop_reason"])
                    env.reset(options={"clear_stop": True})
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            rate, p95 = steps / (time.monotonic() - started), 1000 * np.percentile(latencies, 95)
            print(
                f"third {third + 1}: {rate:.3f} Hz, peak memory {peak_mb:.0f} MB, latency p95 {p95:.1f} ms", flush=True
            )


if __name__ == "__main__":
    with TemporaryDirectory() as folder, closing(VirtualTestbed(Path(folder))) as testbed:
        points = np.random.default_rng(0).uniform(-95, 95, (1000, 2))
        errors = np.linalg.norm(testbed.calibration.to_mm(true_calibration().to_px(points)) - points, axis=1)
        print(f"calibration: mean error {errors.mean():.3f} mm, worst {errors.max():.3f} mm", flush=True)
        if len(sys.argv) > 1:
            long_run(testbed, float(sys.argv[1]))
    run_on()
