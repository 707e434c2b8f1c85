"""Scenarios as TOML."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from pydantic import Field

from cathgym.errors import UserError
from cathgym.scenarios.anatomies.arch import aortic_arch
from cathgym.scenarios.anatomies.phantom import flat_phantom
from cathgym.scenarios.anatomies.stroke import stroke_scenario
from cathgym.scenarios.devices import DEFAULT_CATHETER, DEFAULT_GUIDEWIRE, Device
from cathgym.scenarios.library import make_device
from cathgym.scenarios.scenario import DRIVE_FORCE_N, Goal, Scenario, SourceFrame, Target, Vector, View
from cathgym.scenarios.tree import Branch, VesselTree
from cathgym.storage.settings import Settings, read_settings

FORMAT_VERSION = 2  # version 1 is a part of it: devices with one bend, and the guidewire's tip as the goal
BUILT_IN = re.compile(r"phantom|(?P<kind>arch|stroke|clot)(?:-(?P<number>\d+))?")
PLAIN_KEYS = ("friction", "drive_force_n", "max_steps", "start_branch", "heart_mm")
TABLE_KEYS = ("goal", "view", "source")


class _BranchTable(Settings):
    name: str
    parent: str | None = None
    rows_mm: list[tuple[float, float, float, float]]


class _Document(Settings):
    format_version: int
    name: str
    friction: float = Field(default=0.1, ge=0, le=2)
    max_steps: int = Field(default=200, ge=1)
    drive_force_n: float = Field(default=DRIVE_FORCE_N, gt=0)
    start_branch: str | None = None
    heart_mm: Vector | None = None
    goal: Goal = Goal()
    view: View = View()
    guidewire: Any = None  # any form that `make_device` takes
    catheter: Any = None
    source: SourceFrame | None = None
    targets: list[Target]
    branches: list[_BranchTable] = Field(min_length=1)


def load_scenario(source: str | Path) -> Scenario:
    """A TOML file, `phantom`, or a generated anatomy by its number: `arch-N`, or `stroke-N` and its phase `clot-N`."""
    if isinstance(source, str) and (built_in := BUILT_IN.fullmatch(source)):
        return _generated(built_in["kind"], int(built_in["number"] or 0)) if built_in["kind"] else flat_phantom()
    path = Path(source)
    if not path.is_file():
        raise UserError(f"scenario {str(source)!r} is not phantom, arch[-N], stroke[-N], clot[-N] or an existing file")
    document = read_settings(path, _Document, FORMAT_VERSION)
    try:
        tree = VesselTree([Branch(b.name, np.array(b.rows_mm), b.parent) for b in document.branches])
        settings = {key: getattr(document, key) for key in (*PLAIN_KEYS, *TABLE_KEYS)}
        for role, default in (("guidewire", DEFAULT_GUIDEWIRE), ("catheter", DEFAULT_CATHETER)):
            if (wanted := getattr(document, role)) is not None:
                settings[role] = make_device(role, wanted, default.in_sections())
        return Scenario(document.name, tree, tuple(document.targets), **settings)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _generated(kind: str, number: int) -> Scenario:
    if kind == "arch":
        return aortic_arch(number)
    return stroke_scenario(number, "clot" if kind == "clot" else "access")


def _device_table(device: Device) -> dict[str, Any]:
    """With a line for each section."""
    sections = tomlkit.array().multiline(True)
    for section in device.sections:
        sections.append(tomlkit.inline_table())
        sections[-1].update(section.model_dump(exclude_defaults=True))
    return device.model_dump(exclude={"sections"}, exclude_defaults=True) | {"sections": sections}


def scenario_toml(scenario: Scenario) -> str:
    given = {key: value for key in (*PLAIN_KEYS, *TABLE_KEYS) if (value := getattr(scenario, key)) is not None}
    settings = {
        "format_version": FORMAT_VERSION,
        "name": scenario.name,
        **{key: value.model_dump(exclude_none=True) if key in TABLE_KEYS else value for key, value in given.items()},
        "guidewire": _device_table(scenario.guidewire),
        "catheter": _device_table(scenario.catheter),
        "targets": [target.model_dump() for target in scenario.targets],
    }
    parts = [tomlkit.dumps(settings)]
    for branch in scenario.tree.branches:
        names = {"name": branch.name} | ({} if branch.parent is None else {"parent": branch.parent})
        rows = "".join(f"    {row},\n" for row in branch.rows_mm.round(3).tolist())
        parts.append(f"[[branches]]\n{tomlkit.dumps(names)}rows_mm = [  # x, y, z, radius\n{rows}]\n")
    return "\n".join(parts)
