"""Bench tests of the rod against theory, and of the two engines against each other. The tests use them too.

python benchmarks/mechanics.py [HOSTILE_STEPS]
"""

import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from cathgym.envs.observation import FULL_MOVE
from cathgym.physics.engine import Engine
from cathgym.physics.planar import PlanarEngine
from cathgym.physics.rod.engine import RodEngine
from cathgym.scenarios import Branch, Device, Scenario, Section, Target, VesselTree, load_scenario

EI, LENGTH = 600.0, 100.0
REST = np.zeros(2)


def plain_wire(rows: np.ndarray, length: float, stiffness: float = EI, friction: float = 0.0) -> Scenario:
    """A uniform straight wire in one vessel. The catheter is too soft and short to matter."""
    wire, catheter = (
        Device(
            length_mm=2 * length,
            start_mm=start,
            sections=[Section(length_mm=length, diameter_mm=width, stiffness_n_mm2=ei)],
        )
        for start, width, ei in ((length, 0.8, stiffness), (8, 0.9, 1e-9))
    )
    target = Target(branch="tube", from_mm=0, to_mm=1)
    return Scenario("bench", VesselTree([Branch("tube", rows)]), (target,), wire, catheter, friction=friction)


def loaded_tip(load_n: tuple[float, float, float], steps: int = 40) -> np.ndarray:
    """The tip of a cantilever along x, in free space."""
    rod = RodEngine(tolerance_mm=1e-4, tip_load_n=load_n)
    rod.reset(plain_wire(np.array([[0, 0, 0, 500.0], [LENGTH, 0, 0, 500]]), LENGTH), np.array([LENGTH, 8]), REST)
    for _ in range(steps):
        rod.step(REST, REST)
    return rod.nodes_mm[-1].copy()


def cantilever_ratio() -> float:
    load = 0.002
    return loaded_tip((0, load, 0))[1] / (load * LENGTH**3 / (3 * EI))


def buckling_ratio() -> float:
    """The axial load at which a slight side load first bends the rod by a twentieth of its length, over Euler's."""
    euler, low, high = np.pi**2 * EI / (4 * LENGTH**2), 0.5, 1.5
    for _ in range(10):
        middle = (low + high) / 2
        buckled = abs(loaded_tip((-middle * euler, 1e-4 * euler, 0), steps=300)[1]) > LENGTH / 20
        low, high = (low, middle) if buckled else (middle, high)
    return low


def capstan_ratio(friction: float = 0.2) -> float:
    """A limp wire is pulled back round a half turn against a load on its tip."""
    turn = np.linspace(0, np.pi, 60)
    bend = np.column_stack([40 * np.sin(turn), 40 - 40 * np.cos(turn)])
    rows = np.pad(np.vstack([(-40, 0), bend, (-100, 80)]), ((0, 0), (0, 2)))
    rows[:, 3] = 0.9
    rod = RodEngine(tip_load_n=(-1, 0, 0))
    rod.reset(plain_wire(rows, 250, stiffness=5, friction=friction), np.array([250.0, 8]), REST)
    pulls = []
    for _ in range(40):
        rod.step(np.array([-1.0, 0]), REST)
        pulls.append(-rod.push_force_n)
    return float(np.mean(pulls[20:]) / np.exp(friction * np.pi))


def elastica_tip(load_n: float) -> np.ndarray:
    """The same cantilever in PyElastica, damped to rest."""
    import elastica as ea

    class System(ea.BaseSystemCollection, ea.Constraints, ea.Forcing, ea.Damping):
        pass

    radius, elements, dt = 1.0, 100, 0.01
    modulus, system = EI / (np.pi * radius**4 / 4), System()
    rod = ea.CosseratRod.straight_rod(
        elements,
        np.zeros(3),
        np.eye(3)[0],
        np.eye(3)[2],
        LENGTH,
        radius,
        1.0,
        youngs_modulus=modulus,
        shear_modulus=modulus / 2.6,
    )
    system.append(rod)
    system.constrain(rod).using(ea.OneEndFixedBC, constrained_position_idx=(0,), constrained_director_idx=(0,))
    system.add_forcing_to(rod).using(ea.EndpointForces, np.zeros(3), np.array([0, load_n, 0]), ramp_up_time=10.0)
    system.dampen(rod).using(ea.AnalyticalLinearDamper, uniform_damping_constant=0.012, time_step=dt)
    system.finalize()
    stepper, now = ea.PositionVerlet(), np.float64(0)
    for _ in range(120_000):
        now = stepper.step(system, now, dt)
    return rod.position_collection[:, -1]


def forward_moves(seed: int, steps: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform([-0.3, -1, -0.4, -1], 1, (steps, 4)) * FULL_MOVE


def tip_gap_mm(first: Engine, second: Engine, seeds: range) -> np.ndarray:
    """In the plane, at each of 70 steps of the same random moves."""
    gaps = []
    for seed in seeds:
        for engine in (first, second):
            engine.reset(
                load_scenario("phantom"),
                np.array([34.0, 16]),
                np.random.default_rng(seed).uniform(0, 6.28, 2),
            )
        for move in forward_moves(seed, 70):
            for engine in (first, second):
                engine.step(move[::2].copy(), move[1::2].copy())
            gaps.append(np.linalg.norm((first.nodes_mm[-1] - second.nodes_mm[-1])[:2]))
    return np.array(gaps)


def hostile_moves(seed: int, steps: int) -> Iterator[np.ndarray]:
    """Random moves, and full-speed moves held for long, into dead ends and out again."""
    rng = np.random.default_rng(seed)
    if seed % 3 == 0:
        yield from forward_moves(seed, steps)
        return
    for step in range(steps):
        if step % (7 if seed % 3 == 1 else 60) == 0:
            held = rng.choice([-1, 0, 1, 1, 1], 4) * rng.choice([-1, 1], 4) ** [0, 1, 0, 1]
        yield held * FULL_MOVE


def abuse(engine: Engine, scenario: Scenario, seed: int, steps: int = 250, every: int = 1) -> tuple[float, float]:
    """How far the centreline ever gets outside the lumen, in mm, and its largest relative length error."""
    tree, outside, stretch = scenario.tree, -np.inf, 0.0
    joined = np.flatnonzero(tree.branch_of[1:] == tree.branch_of[:-1])
    start, run = tree.nodes_mm[joined], tree.nodes_mm[joined + 1] - tree.nodes_mm[joined]
    engine.reset(scenario, np.array([device.start_mm for device in scenario.devices]), np.array([seed, 2.0 * seed]))
    for step, move in enumerate(hostile_moves(seed, steps)):
        engine.step(move[::2].copy(), move[1::2].copy())
        nodes = engine.nodes_mm
        assert np.isfinite(nodes.sum() + engine.wall_force_n)
        length = np.linalg.norm(np.diff(nodes, axis=0), axis=1).sum()
        stretch = max(stretch, abs(length / engine.inserted_mm.max() - 1))
        if step % every == 0:  # against every capsule, apart from the engines' own wall search
            points = np.vstack([nodes, (nodes[1:] + nodes[:-1]) / 2])
            along = points @ run[:, :3].T - (start * run)[:, :3].sum(axis=1)
            lengths2 = (run[:, :3] ** 2).sum(axis=1)
            t = np.clip(along / lengths2, 0, 1)
            gaps2 = (points**2).sum(axis=1)[:, None] - 2 * points @ start[:, :3].T + (start[:, :3] ** 2).sum(axis=1)
            gaps = np.sqrt(np.maximum(gaps2 - 2 * t * along + t**2 * lengths2, 0)) - start[:, 3] - t * run[:, 3]
            outside = max(outside, gaps.min(axis=1).max())
    return outside, stretch


def main(hostile_steps: int) -> None:
    print(*(f"{ratio.__name__} {ratio():.4f}" for ratio in (cantilever_ratio, buckling_ratio, capstan_ratio)))
    if find_spec("elastica"):
        load, tips, seconds = 5 * EI / LENGTH**2, [], []
        for solve in (lambda: loaded_tip((0, load, 0), steps=8), lambda: elastica_tip(load)):
            solve()  # both compile first
            started = time.perf_counter()
            tips.append(solve())
            seconds.append(time.perf_counter() - started)
        gap = np.linalg.norm(tips[0] - tips[1]) / np.linalg.norm(tips[1] - (LENGTH, 0, 0))
        print(f"PyElastica: the tips differ by {gap:.2%} of the deflection; seconds {np.round(seconds, 4)}")
    for name, pair in (
        ("half the spacing", (RodEngine(), RodEngine(1.25))),
        ("two engines", (RodEngine(), PlanarEngine())),
    ):
        print(f"{name}: median, p90 {np.percentile(tip_gap_mm(*pair, range(1000, 1050)), [50, 90]).round(2)} mm")
    for name, engine, anatomy, share in (
        ("rod, phantom", RodEngine(), "phantom", 0.7),
        ("rod, arches", RodEngine(), "arch-{}", 0.3),
        ("pymunk, phantom", PlanarEngine(), "phantom", 0.03),
    ):
        runs = int(share * hostile_steps / 250)
        worst = np.max([abuse(engine, load_scenario(anatomy.format(s)), s, every=10) for s in range(runs)], axis=0)
        length = f", length within {worst[1]:.3%}" if "rod" in name else ""  # pymunk's nodes are a projection
        print(f"{name}: {250 * runs} steps, centreline at most {worst[0]:+.2f} mm past the wall{length}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
