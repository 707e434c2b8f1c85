"""How hard Stroke is, and how sound: `python benchmarks/stroke.py [--only PART] [--episodes N] [--steps N]`.

`baselines` plays the policies that learn nothing, on true state. `reach` searches for a way to each episode's target,
and then replays it in the environment. `hostile` abuses the devices. `speed` times forward-pushing random actions.
"""

import argparse
import copy
import time

import gymnasium as gym
import numpy as np
from mechanics import abuse

import cathgym
from cathgym.envs.observation import FULL_MOVE
from cathgym.physics.centreline import sample_curve
from cathgym.physics.rod.engine import RodEngine
from cathgym.scenarios import load_scenario
from cathgym.scenarios.devices import MIN_INSERTION_MM

STROKE, PHASES, SEED = "CathTrack-Stroke-v0", ("access", "clot"), 100_000
SEARCH_STEPS, BURST_STEPS, CELL_MM = 40_000, 12, 4.0
HOSTILE_EPISODE = 400


def baselines(phase: str, episodes: int) -> None:
    for policy in ("push", "scripted", "catheter-only"):
        found = cathgym.evaluate(policy, STROKE, phase=phase, observation="true", episodes=episodes, seed=SEED).summary
        print(
            f"| {phase} | {policy} | {found['success_rate']:.1%} ({found['ci_low']:.1%} to {found['ci_high']:.1%}) | "
            f"{found['safe_success_rate']:.1%} under 1.5 N | peak tip force {found['tip_force_n']:.2f} N |",
            flush=True,
        )


def search(env: gym.Env, rng: np.random.Generator) -> list[np.ndarray] | None:
    """Actions that reach the target within the episode's steps, found with the truth and with copies of the engine.

    It keeps the quickest way to each pair of places of the two tips, and tries random bursts from the foremost pairs.
    """
    task, scenario = env.get_wrapper_attr("task"), env.get_wrapper_attr("scenario")
    tree = scenario.tree
    route = tree.route(tree.spans[task.branch].stop - 1)
    nodes, depths, target_mm = tree.nodes_mm[route], tree.depth_mm[route], tree.depth_mm[task.node]

    def progress(engine: RodEngine) -> tuple[np.ndarray, np.ndarray] | None:
        tips = sample_curve(engine.nodes_mm, engine.arc_mm, engine.inserted_mm)
        gaps = np.linalg.norm(nodes[:, None, :3] - tips, axis=2)
        beside = (gaps < nodes[:, 3:] + 0.5).any(axis=0)
        return (depths[gaps.argmin(axis=0)], tips) if beside.all() else None

    engine = env.get_wrapper_attr("engine")
    kept = {(0, 0): [0.0, 0, copy.deepcopy(engine), []]}  # how far, the tries from here, the engine, the actions
    spent = 0
    while spent < SEARCH_STEPS:
        start = max(kept.values(), key=lambda each: each[0] - 2 * each[1] - 0.2 * len(each[3]))
        start[1] += 1
        engine, actions = copy.deepcopy(start[2]), list(start[3])
        for step in range(min(BURST_STEPS, scenario.max_steps - len(actions))):
            if step % (BURST_STEPS // 2) == 0:
                action = rng.uniform([-0.3, -1, -0.4, -1], 1).astype(np.float32)
            move = FULL_MOVE * action
            engine.step(move[::2].copy(), move[1::2].copy())
            actions.append(action)
            if (now := progress(engine)) is None:
                break
            if task.judge(now[1], 0.0, 0.0)[0]:
                return actions
            wire_mm, catheter_mm = now[0]
            slack_mm = engine.inserted_mm.max() - max(wire_mm, catheter_mm)
            cell, how_far = (
                (wire_mm // CELL_MM, catheter_mm // (3 * CELL_MM)),
                min(wire_mm, target_mm + 40) + catheter_mm / 2 - max(slack_mm, 0) / 2,
            )
            if cell not in kept:
                kept[cell] = [how_far, 0, copy.deepcopy(engine), list(actions)]
            elif how_far > kept[cell][0] or rng.random() < 0.1:
                kept[cell] = [how_far, kept[cell][1], copy.deepcopy(engine), list(actions)]
        spent += step + 1
    return None


def reach(phase: str, episodes: int) -> None:
    env, reached = gym.make(STROKE, phase=phase, observation="true", anatomies="test"), 0
    for seed in range(SEED, SEED + episodes):
        env.reset(seed=seed)
        actions = search(env, np.random.default_rng(seed)) or []
        env.reset(seed=seed)
        reached += any(env.step(action)[4]["is_success"] for action in actions)
    print(f"| {phase} | a way to the target was found and replayed in {reached} of {episodes} episodes |", flush=True)


def hostile(phase: str, steps: int) -> None:
    outside, stuck, runs = -np.inf, 0, steps // HOSTILE_EPISODE
    for run in range(runs):
        engine, scenario = RodEngine(), load_scenario(f"{'clot' if phase == 'clot' else 'stroke'}-{2 * run + 1}")
        outside = max(outside, abuse(engine, scenario, run, HOSTILE_EPISODE, every=10)[0])
        for _ in range(int(engine.inserted_mm.max() / FULL_MOVE[0]) + 2):
            engine.step(-FULL_MOVE[::2], np.zeros(2))
        stuck += engine.inserted_mm.max() > MIN_INSERTION_MM
    print(
        f"| {phase} | {runs * HOSTILE_EPISODE:,} steps with no NaN | the centreline at most {outside:+.2f} mm past the "
        f"wall | {stuck} of {runs} not drawn back |",
        flush=True,
    )


def speed(phase: str, steps: int = 20_000) -> None:
    env = gym.make(STROKE, phase=phase, observation="true")
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, 4)) + np.array([0.6, 0, 0.4, 0])
    env.reset(seed=SEED)
    env.step(env.action_space.sample())
    began = time.perf_counter()
    for action in actions.clip(-1, 1).astype(np.float32):
        if any(env.step(action)[2:4]):
            env.reset()
    print(f"| {phase} | {steps / (time.perf_counter() - began):,.0f} steps/s on true state, with resets |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("baselines", "reach", "hostile", "speed"))
    parser.add_argument("--phase", choices=PHASES)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--steps", type=int, default=500_000, help="hostile ones, in each phase")
    options = parser.parse_args()
    parts = {baselines: [options.episodes], reach: [options.episodes], hostile: [options.steps], speed: []}
    for part, arguments in parts.items():
        for phase in PHASES:
            if options.only in (None, part.__name__) and options.phase in (None, phase):
                part(phase, *arguments)
