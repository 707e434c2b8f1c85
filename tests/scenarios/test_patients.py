from collections import Counter

import numpy as np
import pytest
from patients import (
    SIDES,
    gathered,
    leaks,
    measure_aorta_to_brain,
    measure_generated,
    narrowest_mm,
    stretch,
    tightest_bends,
)

from cathgym.scenarios.anatomies.patient import generate_patient
from cathgym.scenarios.anatomies.sketch import Misfit, Sketch, draw_physique
from cathgym.scenarios.scenario import View
from cathgym.scenarios.tree import Branch, VesselTree

ENDS_AT_A_FORK = {
    "carotid": ("internal carotid", "external carotid"),
    "internal carotid": ("middle cerebral", "anterior cerebral"),
    "middle cerebral": ("M2 superior", "M2 inferior"),
}


@pytest.fixture(scope="module")
def patients():
    return [generate_patient(number) for number in range(80)]


@pytest.fixture(scope="module")
def trees(patients):
    return [VesselTree(patient.branches) for patient in patients]


def vessels(patient):
    return {branch.name: branch for branch in patient.branches}


def test_a_number_always_gives_the_same_patient(patients):
    for first, again in zip(patients[5].branches, generate_patient(5).branches, strict=True):
        assert first.name == again.name and np.array_equal(first.rows_mm, again.rows_mm)
    assert len({patient.heart_mm for patient in patients}) == len(patients)


def test_each_side_leads_from_the_aorta_to_the_brain_and_leaves_no_pocket_at_a_fork(patients):
    for patient in patients:
        named = vessels(patient)
        assert patient.branches[0].name == "aorta"
        assert named["left carotid"].parent == ("brachiocephalic" if patient.bovine else "aorta")
        assert named["right carotid"].parent == named["right subclavian"].parent == "brachiocephalic"
        for side, outward in (("left", 1), ("right", -1)):
            assert named[f"{side} vertebral"].parent == f"{side} subclavian"
            assert named[f"{side} ophthalmic"].parent == f"{side} internal carotid"
            assert outward * np.diff(named[f"{side} middle cerebral"].rows_mm[[0, -1], 0]) > 10
            for parent, children in ENDS_AT_A_FORK.items():
                for child in children:
                    assert named[f"{side} {child}"].parent == f"{side} {parent}"
                    assert np.allclose(named[f"{side} {child}"].rows_mm[0], named[f"{side} {parent}"].rows_mm[-1])


def test_no_bend_is_too_tight_and_the_devices_fit(patients, trees):
    for patient, tree in zip(patients, trees, strict=True):
        in_mm, in_radii = tightest_bends(tree)
        assert in_mm > 2.5 and in_radii > 1.3
        for side in SIDES:
            assert narrowest_mm(tree, f"{side} internal carotid", patient.landmarks_mm[f"{side} skull base"]) > 2.5
            assert min(narrowest_mm(tree, f"{side} M2 {part}") for part in ("superior", "inferior")) > 1.3


def test_vessels_open_into_each_other_only_at_forks(trees):
    assert not any(leaks(tree) for tree in trees[:10])


@pytest.mark.parametrize(
    "controls",
    [
        [(0, 10, 0, 1), (15, 20, 0, 1), (15, 60, 0, 1), (0, 80, 0, 1)],
        [(0, 10, 0, 1), (20, 10, 0, 1), (40, 10, 0, 1), (40, 30, 0, 1), (20, 30, 0, 1), (20, 0, 0, 1)],
    ],
    ids=["into its parent", "into itself"],
)
def test_a_vessel_that_runs_back_is_refused(controls):
    rng, trunk = np.random.default_rng(0), [(0, 0, 0, 3), (0, 100, 0, 3)]
    sketch = Sketch(rng, draw_physique(rng))
    sketch.add("trunk", None, trunk)
    with pytest.raises(Misfit):
        sketch.add("twig", "trunk", controls)
    sketch.add("twig", "trunk", controls[:-1])
    assert leaks(
        VesselTree([Branch("trunk", np.array(trunk, float)), Branch("twig", np.array(controls, float), "trunk")])
    )


def test_landmarks_climb_the_internal_carotid(patients):
    for patient in patients:
        for side in SIDES:
            rows = vessels(patient)[f"{side} internal carotid"].rows_mm
            marks = [patient.landmarks_mm[f"{side} {name}"] for name in ("skull base", "siphon", "anterior bend")]
            base, siphon, bend = (stretch(rows, at)[0] for at in marks)
            assert 30 < marks[0] < marks[1] < marks[2]
            assert rows[0, 1] > base[1] > siphon[1] > rows[-1, 1]
            assert bend[2] < siphon[2] < base[2]


def test_patients_vary_with_age(patients):
    children, elderly = [p for p in patients if p.age_years < 12], [p for p in patients if p.age_years > 70]
    assert max(p.size for p in children) < np.mean([p.size for p in elderly])
    assert np.mean([p.tortuosity for p in elderly]) > 0.5 > max(p.tortuosity for p in children)
    assert "III" not in {p.arch_type for p in children}
    assert min(Counter(p.arch_type for p in patients)[kind] for kind in ("I", "II", "III")) >= 5
    assert 5 <= sum(p.bovine for p in patients) <= 30
    assert {p.siphons["left"] for p in patients} == set("UVCS")


def test_the_obliquity_opens_the_arch(patients):
    for patient in patients:
        aorta = patient.branches[0].rows_mm
        arch = aorta[aorta[:, 1] < 25 * patient.size, :3]
        widths = [np.ptp(arch @ View(primary_deg=patient.obliquity_deg + off).rotation[0]) for off in (0, -20, 20)]
        assert np.argmax(widths) == 0


def test_the_arch_type_is_the_one_measured(patients):
    for patient in patients[:15]:
        drop = dict(measure_generated(patient))["brachiocephalic: drop, carotid diameters"]
        low, high = {"I": (-1, 1), "II": (1, 2), "III": (2, 9)}[patient.arch_type]
        assert low - 0.2 < drop < high + 0.2


def test_a_real_patient_lies_in_the_generated_ranges(patients, shared):
    real = gathered(measure_aorta_to_brain(shared / "anatomy"))
    ours = gathered(measure for patient in patients[:50] for measure in measure_generated(patient))
    inside = [min(ours[name]) <= value <= max(ours[name]) for name, values in real.items() for value in values]
    assert np.mean(inside) > 0.8  # so few patients do not reach the ends of the ranges
