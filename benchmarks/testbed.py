"""The virtual testbed: calibration error, how soon each fault ends motion, and a long run.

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

from cathgym.testbed.config import Limits
from cathgym.testbed.virtual.client import VirtualTestbed
from cathgym.testbed.virtual.server import true_calibration

ENV, PERIOD_S = "cathgym:CathTrack-Testbed-v0", 1 / 7.5


def faults(rig: VirtualTestbed) -> None:
    limits = Limits()
    allowed_s = {"hidden": limits.lost_s, "stale": limits.stale_s, "frozen": limits.frozen_s, "silent": limits.silent_s}
    allowed_s |= {"slipping": limits.stall_mm / limits.speed_mm_s, "unplugged": 0}
    for fault, limit_s in allowed_s.items():
        rig.ask("inject", fault="")
        rig.place(1)
        with gym.make(ENV, config=str(rig.config), disable_env_checker=True) as env:
            env.reset(seed=0)
            action = np.array([1.0, 0, 1, 0]) * (1 if fault == "slipping" else 0.2)
            env.step(action)
            injected = rig.ask("inject", fault=fault)
            while not (info := env.step(action)[4])["stop_reason"]:
                pass
            time.sleep(0.5)
        periods = (rig.ask("truth")["moved_at"] - injected - limit_s) / PERIOD_S
        print(f"{fault}: motion ended {periods:+.1f} periods after the limit ({info['stop_reason']})")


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
        faults(testbed)
