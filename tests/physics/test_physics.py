import json
from dataclasses import replace

import mechanics
import numpy as np
import pytest
import sofa

from cathgym.physics.arrays import device_table
from cathgym.physics.planar import PlanarEngine
from cathgym.physics.randomisation import Drive, Randomisation
from cathgym.physics.rod import kernels
from cathgym.physics.rod.engine import RodEngine
from cathgym.scenarios import load_scenario

PHANTOM = load_scenario("phantom")
REST = np.zeros(2)
engines = pytest.mark.parametrize("kind", [RodEngine, PlanarEngine])


def test_the_rod_agrees_with_theory():
    assert mechanics.cantilever_ratio() == pytest.approx(1, rel=0.03)
    assert mechanics.buckling_ratio() == pytest.approx(1, rel=0.03)
    assert mechanics.capstan_ratio() == pytest.approx(1, rel=0.1)


def test_large_deflection_matches_the_exact_elastica():
    # Bisshopp and Drucker's cantilever at P L^2 / EI = 5.
    assert mechanics.loaded_tip((0, 0.3, 0))[:2] == pytest.approx([61.24, 71.38], rel=0.01)


def test_the_engines_agree_and_the_spacing_does_not_matter():
    assert np.median(mechanics.tip_gap_mm(RodEngine(), PlanarEngine(), range(10))) < 2
    assert np.median(mechanics.tip_gap_mm(RodEngine(), RodEngine(1.25), range(10))) < 1


@pytest.mark.parametrize(
    ("kind", "anatomy"),
    [*((RodEngine, name) for name in ("phantom", "arch-5", "stroke-1", "clot-1")), (PlanarEngine, "phantom")],
)
def test_hostile_moves_never_cross_a_wall_or_wedge_for_good(kind, anatomy):
    for seed in (0, 2, 8, 10, 11, 13):
        engine = kind()
        outside, stretch = mechanics.abuse(engine, load_scenario(anatomy), seed, every=5)
        wedged = engine.inserted_mm.copy()
        for _ in range(10):
            engine.step(np.full(2, -4.0), REST)
        assert engine.inserted_mm == pytest.approx(np.maximum(wedged - 40, 8), abs=5)
        assert outside < 0.2 and (kind is PlanarEngine or stretch < 0.005)


@engines
def test_a_dead_end_reports_force_and_lets_go_again(kind):
    engine = kind()
    engine.reset(PHANTOM, np.array([34.0, 16]), REST)
    forces = []
    for _ in range(120):
        engine.step(np.full(2, 4.6), REST)
        forces.append(engine.wall_force_n)
    assert max(forces) > 3 * forces[0] > 0
    for _ in range(120):
        engine.step(np.full(2, -4.6), REST)
    assert engine.inserted_mm == pytest.approx([8, 8])


@pytest.mark.parametrize("limit_n", [1.0, 3.0])
def test_a_dead_end_feels_about_the_drives_force(limit_n):
    tube = mechanics.plain_wire(np.array([[0, 0, 0, 1.0], [60, 0, 0, 1]]), 50, friction=0.1)
    rod, forces = RodEngine(), []
    rod.reset(replace(tube, drive_force_n=limit_n), np.array([50.0, 8]), REST)
    for _ in range(20):
        rod.step(np.array([4.6, 0]), REST)
        forces.append((rod.wall_force_n, rod.tip_force_n))
    assert np.max(forces) < 1.3 * limit_n and forces[-1][1] > 0.5 * limit_n


def test_a_tip_that_rests_on_a_wall_stays_still():
    for seed in range(6):
        rod, tips = RodEngine(), []
        rod.reset(load_scenario("arch-5"), np.array([400.0, 300]), np.array([seed, 0.0]))
        for _ in range(40):
            rod.step(REST, REST)
            tips.append(rod.nodes_mm[-1].copy())
        assert np.linalg.norm(np.diff(tips[30:], axis=0), axis=1).max() < 0.25


def test_a_damped_rod_relaxes_in_its_damping_time():
    cavern = mechanics.plain_wire(np.array([[0, 0, 0, 500.0], [100, 0, 0, 500]]), 100)
    rod, sags = RodEngine(tolerance_mm=1e-4, tip_load_n=(0, 0.002, 0), damping_steps=20), []
    rod.reset(cavern, np.array([100.0, 8]), REST)
    for _ in range(21):
        rod.step(REST, REST)
        sags.append(mechanics.loaded_tip((0, 0.002, 0), 2)[1] - rod.nodes_mm[-1, 1])
    assert sags[20] / sags[0] == pytest.approx(np.exp(-1), rel=0.05)


def test_the_rod_agrees_with_sofa(shared, capsys):
    sofa.main(shared / "sofa" / "runs", shared / "anatomy" / "steve_arches")
    found = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert found["median_mm"] <= 1 and found["p90_mm"] <= 5 and found["same_vessel"] >= 0.89 * found["runs"]


@engines
def test_rotation_swings_the_bend_from_side_to_side(kind):
    sides = []
    for angle in (0, np.pi / 2, np.pi):
        engine = kind()
        engine.reset(PHANTOM, np.array([24.0, 8]), np.array([angle, np.pi / 2]))
        for _ in range(5):
            engine.step(REST, REST)
        sides.append(engine.nodes_mm[-1, 0] - PHANTOM.tree.entry_mm[0])
    assert sides == pytest.approx([8.3, 0, -8.3], abs=1.5)


def test_overlapping_devices_add_stiffness_and_share_their_bend():
    beam = kernels.composite_beam(device_table(PHANTOM), np.array([100.0, 100]), np.arange(101.0))
    assert beam["stiffness"][10] == pytest.approx(600 + 900)
    assert beam["rest_moment"][90].sum() / beam["stiffness"][90] == pytest.approx((50 / 12 + 300 / 16) / 350)


def test_insertion_is_continuous():
    rod, tips = RodEngine(), []
    rod.reset(PHANTOM, np.array([20.0, 8]), REST)
    for _ in range(100):
        rod.step(np.array([0.1, 0]), REST)
        tips.append(rod.nodes_mm[-1].copy())
    assert np.linalg.norm(np.diff(tips, axis=0), axis=1) == pytest.approx(0.1, abs=0.05)


def test_a_bent_tip_in_a_curve_winds_up_and_whips():
    turn = np.linspace(0, np.pi, 60)
    rows = np.pad(
        np.vstack([(-300, 0), np.column_stack([20 * np.sin(turn), 20 - 20 * np.cos(turn)])]), ((0, 0), (0, 2))
    )
    rows[:, 3] = 1.5
    scenario = mechanics.plain_wire(rows, 345)
    rod, lags = RodEngine(), []
    wire = PHANTOM.guidewire.model_copy(update={"length_mm": 400})
    rod.reset(replace(scenario, guidewire=wire), np.array([345.0, 8]), REST)
    for _ in range(140):
        rod.step(REST, np.array([0.05, 0]))
        lags.append(rod.wind_up_rad[0])
    assert max(lags) > 0.8 and np.diff(lags).min() < -0.2


def test_the_drive_adds_gain_backlash_and_delay():
    drive = Drive(Randomisation(gain=2, backlash_mm=1, delay_steps=1), np.random.default_rng(0))
    moves = [drive.transmit(np.array([move, 0, 0, 0]))[0] for move in (1, 1, -1, 0)]
    assert moves == pytest.approx([0, 1.5, 2, -1])
