"""Centrelines as other programs write them, and what is proposed for them."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from vessels import ARCH, FORK, line, write_markups, write_swc, write_vtp

from cathgym.agents.evaluation.episodes import play_seeds
from cathgym.scenarios import load_scenario


@pytest.fixture
def imported(cli, tmp_path):
    """Imports a file. What the command said is kept as `said`."""

    def call(path, *flags):
        (tmp_path / "s.toml").unlink(missing_ok=True)
        call.said = cli("scenario", "import", path, "--out", "s.toml", *flags)
        return load_scenario("s.toml")

    return call


def entry_of(scenario):
    return scenario.in_source(scenario.tree.entry_mm)


def successes(scenario, episodes):
    settings = {"scenario": scenario, "observation": "true"}
    return [e.success for e in play_seeds("scripted", "CathTrack-Arch-v0", settings, range(episodes))]


def test_two_point_cells_give_the_tree_that_polylines_give(imported, tmp_path):
    """The side branch's tip comes back to touch the trunk, which is no joint."""
    trunk = line((0, 0, 0, 4), (0, 120, 0, 3), step=0.2)
    side = line(trunk[450], (30, 50, 5, 2), (5, 10, 0, 2), step=0.2)
    whole = imported(write_vtp(tmp_path / "a.vtp", [trunk, side]))
    pairs = [rows[i : i + 2] for rows in (trunk, side) for i in range(len(rows) - 1)]
    for share_points in (True, False):
        tree = imported(write_vtp(tmp_path / "b.vtp", pairs[::-1], share_points)).tree
        assert len(tree.branches) == 2 and "loop" not in imported.said
        assert tree.depth_mm.max() == pytest.approx(whole.tree.depth_mm.max(), abs=2)
        assert tree.depth_mm[tree.parents[tree.spans[tree.branches[1].name].start]] == pytest.approx(90, abs=4)


@pytest.mark.parametrize("form", ["after a tip", "alone", "to nowhere"])
def test_a_false_chord_is_dropped_with_a_note(imported, tmp_path, form):
    trunk, side = FORK
    curves = {
        "after a tip": [trunk, np.vstack([side, trunk[0]])],
        "alone": [trunk, side, np.array([side[-1], trunk[0]])],
        "to nowhere": [trunk, side, np.array([trunk[0], (-150, 40, 0, 8)])],
    }[form]
    scenario = imported(write_vtp(tmp_path / "t.vtp", curves))
    assert len(scenario.tree.branches) == 2 and "false chord" in imported.said
    assert entry_of(scenario) == pytest.approx(trunk[0, :3], abs=1)


def test_a_long_step_that_is_the_only_link_stays(imported, tmp_path):
    trunk, side = FORK
    assert len(imported(write_vtp(tmp_path / "t.vtp", [np.delete(trunk, slice(5, 55), axis=0), side])).tree.spans) == 2
    assert "Cut" not in imported.said


@pytest.mark.parametrize("missing", [0, -1, np.nan])
def test_missing_radii_are_filled_in(imported, tmp_path, missing):
    trunk, side = (rows.copy() for rows in FORK)
    trunk[[0, 30, -1], 3] = missing
    assert imported(write_vtp(tmp_path / "t.vtp", [trunk, side])).tree.nodes_mm[:, 3].min() > 2.5
    assert "radius at 3 points" in imported.said


@pytest.mark.parametrize(
    ("unit_mm", "advice"), [(10, "--scale 10 "), (1000, "--scale 1000 "), (0.001, "--scale 0.001 ")]
)
@pytest.mark.parametrize("curves", [FORK, list(ARCH.values())], ids=["fork", "arch"])
def test_a_wrong_unit_is_named(cli, imported, tmp_path, curves, unit_mm, advice):
    path = write_vtp(tmp_path / "t.vtp", [rows / unit_mm for rows in curves])
    assert advice in cli("scenario", "import", path, "--out", "s.toml", fails=True)
    assert len(imported(path, "--scale", unit_mm).tree.branches) in (2, 5)


def test_narrow_vessels_and_those_behind_a_narrowing_hold_targets(imported, tmp_path):
    trunk = line((0, 0, 0, 1.8), (0, 20, 0, 1.8), (0, 25, 0, 0.4), (0, 30, 0, 1.7), (0, 50, 0, 1.5), (25, 85, 4, 0.55))
    scenario = imported(write_swc(tmp_path / "t.swc", [trunk, line((0, 50, 0, 0.55), (-25, 85, 0, 0.55))]))
    assert len(scenario.targets) == 2 and scenario.catheter.diameter_mm < 0.8


def test_a_thin_wire_is_soft_and_follows_a_tortuous_vessel(imported, tmp_path):
    turn = np.linspace(0, 10 * np.pi, 200)
    coil = np.column_stack([6 * np.sin(turn), 3 * turn, 3 * np.cos(turn), np.full(200, 1.25)])
    scenario = imported(write_swc(tmp_path / "t.swc", [coil]))
    assert scenario.guidewire.stiffness_n_mm2 < 600 * (0.46 / 0.89) ** 4
    assert all(successes(scenario, 3))


@pytest.mark.parametrize("root", ["inflow", "twig"])
def test_the_entry_is_the_inflow_and_not_the_end_of_a_long_twig(imported, tmp_path, root):
    trunk = line((0, 0, 0, 3), (0, 20, 0, 3), (0, 25, 0, 0.8), (0, 220, 4, 0.8))
    sides = [line((0, 20, 0, 1.5), (x, 50, 0, 1.5)) for x in (-40, 40)]
    scenario = imported(write_swc(tmp_path / "t.swc", [trunk if root == "inflow" else trunk[::-1], *sides]))
    assert entry_of(scenario) == pytest.approx((0, 0, 0), abs=1)


@pytest.mark.parametrize("seed", range(4))
def test_any_arch_is_entered_from_below_and_has_a_target_in_each_vessel_to_head_and_arms(imported, tmp_path, seed):
    """From an infant's to a large adult's, in any pose, and with the arch narrower than its first branch."""
    size, turn = (0.45, 0.8, 1.0, 1.2)[seed], Rotation.random(random_state=seed)
    curves = {name: np.column_stack([turn.apply(rows[:, :3]), rows[:, 3]]) * size for name, rows in ARCH.items()}
    if seed % 2:
        curves["aorta"][65:, 3] *= 0.5
    scenario = imported(write_vtp(tmp_path / "t.vtp", list(curves.values())))
    assert entry_of(scenario) == pytest.approx(curves["aorta"][-1, :3], abs=2)
    aimed_at = set()
    for target in scenario.targets:
        point = scenario.in_source(scenario.tree.nodes_mm[scenario.target_nodes(target)[-1]])
        aimed_at.add(min(curves, key=lambda name: np.linalg.norm(curves[name][:, :3] - point, axis=1).min()))
    assert aimed_at == set(ARCH) - {"aorta"}
    assert abs(turn.apply((0, 1, 0)) @ scenario.source.axes[2]) > 0.7  # the arch is seen from its side


def test_parents_follow_calibre_where_two_branches_share_a_stem_inside_the_aorta(imported, tmp_path):
    aorta, stem = line((0, 0, 0, 12), (0, 200, 0, 12)), [(0, 120, 0, 11), (7, 124, 0, 7)]
    curves = {"aorta": aorta, "thin": line(*stem, (200, 124, 0, 2)), "wide": line(*stem, (40, 170, 0, 6))}
    tree = imported(write_markups(tmp_path / "curves", curves)).tree
    assert {b.name: b.parent for b in tree.branches} == {"aorta": None, "thin": "aorta", "wide": "aorta"}


def test_a_loop_is_cut_at_the_far_end_of_its_narrower_way_and_reported(imported, tmp_path):
    main = line((0, 0, 0, 4), (0, 160, 0, 3))
    bypass = line((0, 40, 0, 1.5), (30, 60, 0, 1.5), (30, 100, 0, 1.5), (0, 120, 0, 1.5))
    scenario = imported(write_markups(tmp_path / "curves", {"main": main, "bypass": bypass[::-1]}))
    assert "Cut: a loop, at the end of 'bypass'" in imported.said
    assert scenario.in_source(scenario.tree.branches[1].rows_mm)[[0, -1], 1] == pytest.approx((40, 120), abs=3)


def test_slicers_numbered_curves_are_joined_whatever_their_base_name(imported, tmp_path):
    pieces = [piece for rows in ARCH.values() for piece in (rows[:31], rows[30:])]
    found = []
    for base in ("Centerline curve", "Aorta", "Centerline curve_1"):
        scenario = imported(write_markups(tmp_path / base, {f"{base} ({i})": rows for i, rows in enumerate(pieces)}))
        found.append((len(scenario.tree.branches), len(scenario.targets), scenario.guidewire))
    assert found[0][:2] == (5, 4) and found[0] == found[1] == found[2]


def test_an_entry_in_ras_or_far_from_every_end_is_refused(cli, imported, tmp_path):
    curves = {name: np.add(rows, (60, 90, 0, 0)) for name, rows in ARCH.items()}
    folder = write_markups(tmp_path / "curves", curves)
    x, y, z = end = curves["left subclavian"][-1, :3]
    said = cli("scenario", "import", folder, "--out", "s.toml", f"--entry={-x},{-y},{z}", fails=True)
    assert "LPS" in said and "RAS" in said
    assert entry_of(imported(folder, re.search(r"--entry=\S+", said)[0])) == pytest.approx(end, abs=1)
    assert "from the nearest vessel end" in cli(
        "scenario", "import", folder, "--out", "t.toml", "--entry=0,0,900", fails=True
    )


def test_the_user_chooses_targets(cli, imported, tmp_path):
    folder = write_markups(tmp_path / "curves", ARCH)
    assert [target.branch for target in imported(folder, "--target", "left carotid").targets] == ["left carotid"]
    assert "did you mean" in cli("scenario", "import", folder, "--out", "t.toml", "--target", "left carotd", fails=True)


def test_of_two_trees_the_larger_is_kept_unless_the_entry_is_in_the_other(imported, tmp_path):
    other = [rows * 0.6 + (200, 0, 0, 0) for rows in FORK]
    path = write_vtp(tmp_path / "t.vtp", [*FORK, *other])
    assert entry_of(imported(path))[0] == pytest.approx(0, abs=1) and "1 disconnected piece" in imported.said
    assert entry_of(imported(path, "--entry", "200,0,0"))[0] == pytest.approx(200, abs=1)


def test_an_export_lies_where_the_users_file_did_and_imports_again(cli, imported, tmp_path):
    scenario = imported(write_markups(tmp_path / "curves", ARCH))
    cli("scenario", "export", "s.toml", "--out", "slicer", "--policy", "push")
    assert "not empty" in cli("scenario", "export", "s.toml", "--out", "slicer", fails=True)

    def points(name):
        document = json.loads((tmp_path / "slicer" / f"{name}.mrk.json").read_text())
        assert document["@schema"] and document["markups"][0]["coordinateSystem"] == "LPS"
        return np.array([point["position"] for point in document["markups"][0]["controlPoints"]])

    assert points("entry")[0] == pytest.approx(ARCH["aorta"][-1, :3], abs=0.01)
    assert points("branches/left carotid")[-1] == pytest.approx(ARCH["left carotid"][-1, :3], abs=0.01)
    lumen, path = np.vstack(list(ARCH.values())), points("trajectory")
    assert (np.linalg.norm(path[:, None] - lumen[:, :3], axis=2) < lumen[:, 3] + 1).any(axis=1).all()
    assert np.ptp(path, axis=0).max() > 50
    again = imported(tmp_path / "slicer/branches").tree
    assert {b.name: b.parent for b in again.branches} == {b.name: b.parent for b in scenario.tree.branches}


def test_show_names_every_branch_and_marks_arc_length(cli, tmp_path):
    cli("scenario", "show", "phantom", "--out", "p.svg")
    picture = (tmp_path / "p.svg").read_text()
    assert all(f"<!-- {name} -->" in picture for name in load_scenario("phantom").tree.spans)
    assert "<!-- every 20 mm along a branch -->" in picture and "<!-- 220 -->" in picture


@pytest.mark.parametrize(("name", "count"), [("0105_0001", 5), ("0108_0001", 15), ("0079_0001", 16), ("0166_0001", 15)])
def test_a_patient_has_the_branches_that_simvascular_states(imported, shared, name, count):
    scenario = imported(shared / f"anatomy/patients/{name}.vtp", "--scale", 10)
    is_arch = name in ("0105_0001", "0108_0001")
    assert len(scenario.tree.branches) == count and ("aortic arch" in imported.said) == is_arch


def test_a_real_aortas_branches_are_its_own_and_its_loop_is_reported(imported, shared):
    scenario = imported(shared / "anatomy/aorta_to_brain")
    parents = {branch.name: branch.parent for branch in scenario.tree.branches}
    assert (parents["curve 2"], parents["curve 11"], parents["LCCA"]) == (None, "curve 2", "curve 2")
    assert "Cut: a loop" in imported.said and scenario.guidewire.diameter_mm == 0.89


def test_a_steve_arch_keeps_its_entry_branches_and_targets(imported, shared):
    scenario = imported(shared / "anatomy/steve_arches/arch_001.json")
    assert len(scenario.tree.branches) == 6 and len(scenario.targets) == 5
    assert any(successes(replace(scenario, max_steps=300), 2))


@pytest.mark.parametrize(("iliacs", "coronary"), [(True, False), (True, True), (False, True)])
def test_an_aorta_that_tapers_into_iliacs_or_a_coronary_is_entered_from_below(imported, tmp_path, iliacs, coronary):
    curves = list(ARCH.values())
    if iliacs:
        curves += [line((30, 8, -180, 9), (30, 8, -260, 7))]
        curves += [line((30, 8, -260, 4), (30 + side, 8, -380, 2.5)) for side in (-50, 50)]
    if coronary:
        curves += [line((-32, 0, -25, 3), (-50, 20, -60, 2.6), (-40, 40, -170, 2.4))]
    scenario = imported(write_vtp(tmp_path / "t.vtp", curves))
    assert entry_of(scenario)[1:] == pytest.approx((8, -380 if iliacs else -180), abs=3)
    assert len(scenario.targets) == 4


def test_a_pulmonary_tree_is_no_arch(imported, tmp_path):
    main = line((0, 0, 0, 14), (0, 45, 0, 13), (60, 45, 0, 8), (75, -40, 0, 2))
    imported(write_vtp(tmp_path / "t.vtp", [main, line((40, 45, 0, 4), (60, 90, 0, 3))]))
    assert "arch" not in imported.said


def test_an_aneurysm_is_no_inflow(imported, tmp_path):
    carotid, sac = line((0, 0, 0, 2.5), (0, 90, 0, 1.5)), line((0, 50, 0, 2), (4, 50, 0, 2), (9, 50, 0, 5))
    assert entry_of(imported(write_vtp(tmp_path / "t.vtp", [carotid, sac]))) == pytest.approx((0, 0, 0), abs=1)


def test_no_target_lies_in_a_stub_or_behind_a_communicating_artery(imported, tmp_path):
    trunk, side = line((0, 0, 0, 3), (0, 120, 0, 2.5)), line((0, 80, 0, 1.5), (40, 110, 0, 1.5))
    stub = line((0, 60, 0, 2), (-8, 62, 0, 2))
    bridged = line((0, 40, 0, 0.9), (-8, 44, 0, 0.9), (-10, 45, 0, 2), (-60, 70, 0, 2))
    scenario = imported(write_vtp(tmp_path / "t.vtp", [trunk, side, stub, bridged]))
    nodes = np.concatenate([scenario.target_nodes(target) for target in scenario.targets])
    assert len(scenario.tree.branches) == 4 and scenario.in_source(scenario.tree.nodes_mm[nodes])[:, 0].min() > -1


def test_an_arch_whose_descending_limb_is_cut_short_is_still_entered_there(imported, tmp_path):
    aorta, *branches = ARCH.values()
    aorta = aorta[(aorta[:, 0] < 0) | (aorta[:, 2] > 10)]
    assert entry_of(imported(write_vtp(tmp_path / "t.vtp", [aorta, *branches])))[0] > 0
