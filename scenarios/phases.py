"""The two phases of a thrombectomy: their devices, their goals and their views."""

from dataclasses import replace
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from cathgym.scenarios.library import make_device
from cathgym.scenarios.scenario import Goal, Scenario, Target

PhaseName = Literal["access", "clot"]
PAST_GUIDE_MM, LEAD_MM = 25.0, 20.0  # the microcatheter's start, from a guiding catheter's tip; the wire's lead
GUIDE_TO_TARGET_MM = 130.0  # about the way from the carotid fork to the middle cerebral artery


class Phase(NamedTuple):
    guidewire: str
    catheter: str
    friction: float
    goal: Goal
    field_mm: float


PHASES = {
    "access": Phase("angled", "guide", 0.1, Goal(device="catheter", within_mm=5), 200.0),
    "clot": Phase("microwire", "microcatheter", 0.05, Goal(device="catheter", within_mm=3), 100.0),
}


def _from_guiding_catheter(scenario: Scenario) -> Scenario:
    """Microdevices would only coil in an aorta, so they enter as near the targets as a guiding catheter would go."""
    tree = scenario.tree
    routes = [tree.route(int(scenario.target_nodes(target)[0])) for target in scenario.targets]
    shared = reduce(np.intersect1d, routes)
    nearest_mm = min(tree.depth_mm[route[-1]] for route in routes)
    guide_mm = min(nearest_mm - GUIDE_TO_TARGET_MM, tree.depth_mm[shared[-1]] - PAST_GUIDE_MM - 2 * LEAD_MM)
    if guide_mm <= scenario.catheter.start_mm:
        return scenario
    goes_on = tree.branch_of[shared[:-1]] == tree.branch_of[shared[1:]]
    entry = int(shared[:-1][goes_on & (tree.depth_mm[shared[:-1]] <= guide_mm)][-1])
    cut_mm = {tree.branches[tree.branch_of[entry]].name: float(tree.along_mm[entry])}
    return replace(
        scenario,
        tree=tree.beyond(entry),
        targets=tuple(
            Target(
                branch=t.branch, from_mm=t.from_mm - cut_mm.get(t.branch, 0), to_mm=t.to_mm - cut_mm.get(t.branch, 0)
            )
            for t in scenario.targets
        ),
        guidewire=scenario.guidewire.placed(scenario.guidewire.length_mm - guide_mm, PAST_GUIDE_MM + LEAD_MM),
        catheter=scenario.catheter.placed(scenario.catheter.length_mm - guide_mm, PAST_GUIDE_MM),
        start_branch=scenario.targets[0].branch,
        view=scenario.view.model_copy(update={"box_mm": None}),
    )


def posed(scenario: Scenario, name: PhaseName) -> Scenario:
    """The same vessels and targets, as that phase."""
    phase, scenario = PHASES[name], _from_guiding_catheter(scenario) if name == "clot" else scenario
    return replace(
        scenario,
        guidewire=make_device("guidewire", phase.guidewire, scenario.guidewire),
        catheter=make_device("catheter", phase.catheter, scenario.catheter),
        friction=phase.friction,
        goal=phase.goal,
        view=scenario.view.model_copy(update={"field_mm": phase.field_mm}),
    )
