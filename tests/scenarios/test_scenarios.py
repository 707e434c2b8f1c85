from dataclasses import replace

import numpy as np
import pytest

from cathgym.scenarios import Branch, Cohort, VesselTree, View, load_scenario, scenario_toml

PHANTOM = load_scenario("phantom")


def test_distance_is_along_the_vessels():
    rows = {"a": [(0, 0), (0, 100)], "b": [(0, 50), (40, 50)], "c": [(0, 80), (40, 80)]}
    tree = VesselTree(
        [Branch(n, np.array([(*p, 0, 3.0) for p in r]), None if n == "a" else "a") for n, r in rows.items()]
    )
    distances = tree.distances_to(tree.spans["b"].stop - 1)
    assert distances[[0, tree.spans["a"].stop - 1, -1]] == pytest.approx([90, 90, 110])


def test_a_target_out_of_reach_is_an_error():
    with pytest.raises(ValueError, match="out of reach"):
        replace(PHANTOM, guidewire=PHANTOM.guidewire.model_copy(update={"length_mm": 150}))


def test_a_file_keeps_the_scenario_in_any_editors_form(tmp_path):
    text = scenario_toml(replace(PHANTOM, name='a "name"\n[[branches]]'))
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    loaded = load_scenario(tmp_path / "a.toml")
    assert loaded.name == 'a "name"\n[[branches]]' and (loaded.targets, loaded.devices) == (
        PHANTOM.targets,
        PHANTOM.devices,
    )
    assert loaded.tree.nodes_mm == pytest.approx(PHANTOM.tree.nodes_mm, abs=0.01)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("friction", "fricton", "fricton is not a setting"),
        ("format_version = 2", "format_version = 3", "newer"),
        ('parent = "aorta"', 'parent = "vein"', "vein"),
        ("diameter_mm = 0.89", "diameter_mm = -1", "guidewire: sections.0.diameter_mm"),
        ("[view]", "[view", "not valid TOML"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, old, new, cause):
    (tmp_path / "a.toml").write_text(scenario_toml(PHANTOM).replace(old, new))
    with pytest.raises(ValueError, match=cause):
        load_scenario(tmp_path / "a.toml")


def test_arches_vary_fit_the_view_and_are_split():
    rng = np.random.default_rng(0)
    arches = {split: [Cohort("arch", split).scenario("arch", rng) for _ in range(60)] for split in ("train", "test")}
    for parity, group in enumerate(arches.values()):
        assert {int(arch.name.split()[1][:-1]) % 2 for arch in group} == {parity}
        assert len({arch.name.split(", ", 1)[1] for arch in group}) == 6
        for arch in group:
            nodes = np.concatenate([arch.target_nodes(target) for target in arch.targets])
            assert len(arch.targets) == 5 and np.abs(arch.project(arch.tree.nodes_mm[nodes])[:, :2]).max() < 96


def test_a_changed_copy_of_a_view_has_its_own_rotation():
    view = View()
    assert np.array_equal(view.rotation, np.eye(3))
    assert view.model_copy(update={"primary_deg": 90}).rotation[0] == pytest.approx([0, 0, 1])
