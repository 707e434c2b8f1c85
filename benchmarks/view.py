"""How well the bundled tracker follows `scripted` in CathTrack-Stroke-v0, through pans and motion, and at what cost."""

import argparse
import time
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.agents.baselines import Scripted
from cathgym.scenarios.anatomies.stroke import stroke_scenario
from cathgym.trackers.types import DEVICES

WRONG_MM = 3.0


def measure(phase: Any, episodes: int, steps: int, field_mm: float | None, **settings: Any) -> str:
    errors, found, outside, shows, seconds = [], [], [], [], 0.0
    for number in range(episodes):
        scenario = stroke_scenario(2 * number + 1, phase)
        if field_mm:
            scenario = replace(scenario, view=scenario.view.model_copy(update={"field_mm": field_mm}))
        env, policy = gym.make("CathTrack-Stroke-v0", scenario=scenario, phase=None, **settings), Scripted()
        observation, info = env.reset(seed=number)
        policy.start(env, number)
        for _ in range(steps):
            action, start = policy(observation, info), time.process_time()
            observation, _, arrived, _, info = env.step(action)
            seconds += time.process_time() - start
            tips_mm, edges_mm = info["true_points_mm"][:, 0], env.get_wrapper_attr("viewport").edges_mm
            errors.append(np.linalg.norm(info["points_mm"][:, 0] - tips_mm, axis=1))
            outside.append(((tips_mm < edges_mm[:2]) | (tips_mm > edges_mm[2:])).any(axis=1))
            found.append(info["found"])
            shows.append((not info["sheathed"], True))
            if arrived:
                break
    lines = [f"{len(errors)} steps of {1000 * seconds / len(errors):.1f} ms"]
    for name, error, seen, out, counts in zip(
        DEVICES, *map(np.transpose, (errors, found, outside, shows)), strict=True
    ):
        median, p95 = np.percentile(error[seen & counts], (50, 95))
        wrong, lost = np.mean(error[seen & counts] > WRONG_MM), np.mean(~seen[counts])
        shares = f"wrong {wrong:.1%}, lost {lost:.1%}, out of view {out[counts].mean():.1%}"
        lines.append(f"  {name}: median {median:.2f} mm, 95th percentile {p95:.2f} mm, {shares}")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phase", nargs="+", default=["access", "clot"])
    parser.add_argument("--imaging", nargs="+", default=["fluoro", "camera"])
    parser.add_argument("--observation", default="tracked")
    parser.add_argument("--backgrounds", help="a folder of X-ray pictures, for fluoro")
    parser.add_argument("--field-mm", type=float, help="in place of the phase's")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--steps", type=int, default=80, help="the most in an episode")
    arguments = vars(parser.parse_args())
    phases, imagings = arguments.pop("phase"), arguments.pop("imaging")
    for phase in phases:
        for imaging in imagings:
            print(f"{phase}, {imaging}:", measure(phase, imaging=imaging, **arguments), flush=True)
