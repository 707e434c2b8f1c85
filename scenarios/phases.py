"""The two phases of a thrombectomy: their devices, their goals and their views."""

from dataclasses import replace
from typing import Literal, NamedTuple

from cathgym.scenarios.library import make_device
from cathgym.scenarios.scenario import Goal, Scenario

PhaseName = Literal["access", "clot"]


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


def posed(scenario: Scenario, name: PhaseName) -> Scenario:
    """The same vessels, targets and starts, as that phase."""
    phase = PHASES[name]
    return replace(
        scenario,
        guidewire=make_device("guidewire", phase.guidewire, scenario.guidewire),
        catheter=make_device("catheter", phase.catheter, scenario.catheter),
        friction=phase.friction,
        goal=phase.goal,
        view=scenario.view.model_copy(update={"field_mm": phase.field_mm}),
    )
