from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import mechanics
import numpy as np
import pytest

from cathgym import UserError
from cathgym.physics.arrays import device_table
from cathgym.physics.rod import kernels
from cathgym.physics.rod.engine import RodEngine
from cathgym.scenarios import Device, Section, load_scenario, scenario_toml
from cathgym.scenarios.library import LIBRARY

FORMATS = Path(__file__).parent.parent / "formats"
PHANTOM, REST = load_scenario("phantom"), np.zeros(2)
NAMED = [(role, name) for role, named in LIBRARY.items() for name in named]


def free_rod(device, inserted_mm):
    """Alone in a cavern, at rest."""
    scenario = mechanics.plain_wire(np.array([[0, 0, 0, 500.0], [200, 0, 0, 500]]), inserted_mm)
    sleeve = Device(length_mm=9, start_mm=8, sections=[Section(length_mm=1, diameter_mm=3, stiffness_n_mm2=1e-9)])
    rod = RodEngine(tolerance_mm=1e-3, iterations=30)
    rod.reset(replace(scenario, guidewire=device, catheter=sleeve), np.array([inserted_mm, 8]), REST)
    for _ in range(15):
        rod.step(REST, REST)
    return rod


@pytest.mark.parametrize(("role", "name"), NAMED)
def test_a_free_device_takes_the_shape_of_its_sections(role, name):
    device, length = LIBRARY[role][name], 130.0
    behind = np.arange(length - 0.005, 0, -0.01)
    bends = np.radians(np.cumsum([0, *(section.bend_deg for section in device.sections)]))
    heading = bends[-1] - np.interp(behind, [0, *device.ends_mm], bends)
    expected = 0.01 * np.array([np.cos(heading).sum(), np.sin(heading).sum(), 0])
    assert free_rod(device, length).nodes_mm[-1] == pytest.approx(expected, abs=0.8)


@pytest.mark.parametrize("engine", ["rod", "pymunk"])
def test_every_named_device_goes_in_and_stays_inside(engine):
    for role, name in NAMED:
        thin = {"guidewire": "microwire"} if role == "catheter" else {}
        env = gym.make("CathTrack-Phantom-v0", observation="true", engine=engine, **thin, **{role: name}).unwrapped
        env.reset(seed=0)
        for _ in range(12):
            info = env.step(np.array([1, 0.3, 1, 0.3]))[4]
        assert env.engine.inserted_mm.min() > 60 and info["wall_force_n"] < 5, name
        assert getattr(env.scenario, role).sections == LIBRARY[role][name].sections


def test_a_version_1_device_keeps_its_stiffness_and_its_bend():
    wire, behind = load_scenario(FORMATS / "scenario-1.toml").guidewire, np.arange(0.25, 80, 0.5)
    assert wire.stiffness_at(behind) == pytest.approx(50 * 12 ** np.clip((behind - 20) / 30, 0, 1))
    assert (sum(s.bend_deg for s in wire.sections), wire.shaped_mm) == pytest.approx((72, np.radians(72) * 12))


def test_each_section_has_its_own_stiffness_diameter_and_bend():
    scenario = load_scenario(FORMATS / "scenario-2.toml")
    beam = kernels.composite_beam(device_table(scenario), np.array([8.0, 100]), np.arange(101.0))
    assert beam["stiffness"][[98, 89, 50]] == pytest.approx([60, (60 * 360) ** 0.5, 360], rel=0.01)
    assert beam["radius"][[98, 50]] == pytest.approx([0.7, 0.835]) and beam["rest_moment"][90, 1] < 0


def test_a_step_in_stiffness_behind_a_bend_does_not_stop_the_drive():
    sections = [
        Section(length_mm=15, diameter_mm=0.6, stiffness_n_mm2=500, bend_deg=72),
        Section(length_mm=10, diameter_mm=0.6, stiffness_n_mm2=2500),
    ]
    rod = RodEngine()
    rod.reset(
        replace(PHANTOM, guidewire=Device(length_mm=320, start_mm=30, sections=sections)), np.array([30, 8]), REST
    )
    for _ in range(25):
        rod.step(np.array([4.0, 0]), REST)
    assert rod.inserted_mm[0] == pytest.approx(130)


def test_a_file_keeps_every_setting(tmp_path):
    scenario = load_scenario(FORMATS / "scenario-2.toml")
    (tmp_path / "again.toml").write_text(scenario_toml(scenario))
    again = load_scenario(tmp_path / "again.toml")
    for name in ("devices", "goal", "view", "start_branch", "heart_mm", "drive_force_n"):
        assert getattr(again, name) == getattr(scenario, name)


@pytest.mark.parametrize("engine", ["rod", "pymunk"])
def test_devices_start_in_the_branch_that_is_named(engine):
    placed = {"guidewire": PHANTOM.guidewire.placed(320, 195), "catheter": PHANTOM.catheter.placed(300, 170)}
    scenario = replace(PHANTOM, start_branch="left carotid", **placed)
    env = gym.make("CathTrack-Phantom-v0", scenario=scenario, observation="true", engine=engine)
    carotid = PHANTOM.tree.nodes_mm[PHANTOM.tree.spans["left carotid"], :2]
    for seed in range(4):
        env.reset(seed=seed)
        tips = env.step(np.array([-0.3, 0, -0.3, 0], np.float32))[4]["true_points_mm"][:, 0]
        assert np.linalg.norm(carotid[:, None] - tips, axis=2).min(axis=0).max() < 5 and tips[0, 1] < -50


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"guidewire": "simmons"}, "guidewire 'simmons' is not one of straight, angled"),
        ({"catheter": "microcatheter"}, "catheter must be wider"),
        ({"catheter": {"name": "guide", "lenght_mm": 3}}, "lenght_mm is not a setting"),
        ({"guidewire": {"sections": []}}, "guidewire: sections"),
        ({"guidewire": {"name": "j", "start_mm": 300}}, "name a farther start_branch"),
        ({"guidewire": {"name": "j", "bend_deg": 45}}, "bend_deg cannot be given beside name"),
        ({"guidewire": {"start_mm": 30}}, "needs a name"),
        ({"guidewire": {"sections": [{"length_mm": 9, "diameter_mm": 0.035, "stiffness_n_mm2": 9}]}}, "inches"),
        ({"guidewire": 3}, "a name or a table"),
    ],
)
def test_a_bad_device_names_its_fault(settings, cause):
    with pytest.raises(UserError, match=cause):
        gym.make("CathTrack-Phantom-v0", observation="true", **settings)


def test_the_library_is_listed_and_drawn(cli):
    assert cli("scenario", "devices").count("N mm²") == len(NAMED)
    assert "90° in 6.3 mm" in cli("scenario", "devices", "clot-1", "--out", "two.png") and Path("two.png").exists()
