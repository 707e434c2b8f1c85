"""A generated patient as a scenario, for each phase of a thrombectomy."""

import numpy as np

from cathgym.scenarios.anatomies.patient import Patient, generate_patient
from cathgym.scenarios.anatomies.sketch import SIDES
from cathgym.scenarios.library import LIBRARY
from cathgym.scenarios.phases import LEAD_MM, PAST_GUIDE_MM, PHASES, PhaseName
from cathgym.scenarios.scenario import Scenario, Target, View
from cathgym.scenarios.tree import VesselTree

MAX_STEPS = {"access": 600, "clot": 400}
SPARE_MM = {"access": 90.0, "clot": 40.0}  # of each device's length, beyond the farthest target
BELOW_ARCH_MM = 90.0  # the catheter's start in the descending aorta, in an average adult
PAST_FORK_MM, BELOW_SKULL_MM = 20.0, 8.0  # the targets in the neck lie between these
CLEAR_OF_ENDS_MM = 6.0  # a target in the brain cannot be touched from the vessel before, nor lies in a dead end
VIEW_SPREAD_DEG = 10.0


def stroke_scenario(number: int, phase: PhaseName = "access") -> Scenario:
    patient = generate_patient(number)
    rng = np.random.default_rng([number, 1])
    swing, tilt = rng.uniform(-VIEW_SPREAD_DEG, VIEW_SPREAD_DEG, 2)
    name = f"stroke {number}, type {patient.arch_type}{', bovine' * patient.bovine}"
    tree = VesselTree(patient.branches)
    if phase == "access":
        targets, start_mm = _in_neck(patient), _in_descending_aorta(patient, tree)
        angles = patient.obliquity_deg + swing, tilt / 2
    else:
        side = list(SIDES)[rng.integers(2)]
        tree = tree.beyond(tree.spans[f"{side} internal carotid"].start)  # up to there a guiding catheter holds them
        targets, start_mm = _in_brain(tree, side), PAST_GUIDE_MM
        name = f"clot {number}, {side} {patient.siphons[side]} siphon"
        # An oblique view from the vessel's own side opens both the siphon and the middle cerebral artery.
        angles = (35 if side == "left" else -35) + swing, tilt
    setup = PHASES[phase]
    farthest_mm = max(tree.depth_mm[tree.spans[target.branch].start] + target.to_mm for target in targets)
    return Scenario(
        name,
        tree,
        targets,
        LIBRARY["guidewire"][setup.guidewire].placed(farthest_mm + SPARE_MM[phase], start_mm + LEAD_MM),
        LIBRARY["catheter"][setup.catheter].placed(farthest_mm + SPARE_MM[phase], start_mm),
        View(primary_deg=angles[0], secondary_deg=angles[1], field_mm=setup.field_mm),
        friction=setup.friction,
        max_steps=MAX_STEPS[phase],
        goal=setup.goal,
        heart_mm=patient.heart_mm,
    )


def _in_neck(patient: Patient) -> tuple[Target, ...]:
    ends_mm = {side: patient.landmarks_mm[f"{side} skull base"] - BELOW_SKULL_MM for side in SIDES}
    return tuple(Target(branch=f"{side} internal carotid", from_mm=PAST_FORK_MM, to_mm=ends_mm[side]) for side in SIDES)


def _in_descending_aorta(patient: Patient, tree: VesselTree) -> float:
    aorta = tree.spans["aorta"]
    return float(tree.along_mm[aorta][np.argmax(tree.nodes_mm[aorta, 1] < BELOW_ARCH_MM * patient.size)])


def _in_brain(tree: VesselTree, side: str) -> tuple[Target, ...]:
    """The far half of the M1 segment, and both M2 divisions."""
    m1, *m2s = (f"{side} {part}" for part in ("middle cerebral", "M2 superior", "M2 inferior"))
    ends_mm = {name: float(tree.along_mm[tree.spans[name]][-1]) for name in (m1, *m2s)}
    return (
        Target(branch=m1, from_mm=ends_mm[m1] / 2, to_mm=ends_mm[m1]),
        *(Target(branch=name, from_mm=CLEAR_OF_ENDS_MM, to_mm=ends_mm[name] - CLEAR_OF_ENDS_MM) for name in m2s),
    )
