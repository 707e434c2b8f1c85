"""Vessel trees, devices and targets as data."""

from cathgym.scenarios.cohort import Cohort
from cathgym.scenarios.devices import Device, Section
from cathgym.scenarios.files import load_scenario, scenario_toml
from cathgym.scenarios.scenario import Goal, Scenario, Target, View
from cathgym.scenarios.tree import Branch, VesselTree

__all__ = [
    "Branch",
    "Cohort",
    "Device",
    "Goal",
    "Scenario",
    "Section",
    "Target",
    "VesselTree",
    "View",
    "load_scenario",
    "scenario_toml",
]
