"""Scenarios as TOML."""

import re
from pathlib import Path

import numpy as np
import tomlkit
from pydantic import Field

from cathgym.errors import UserError
from cathgym.scenarios.anatomies.arch import aortic_arch
from cathgym.scenarios.anatomies.phantom import flat_phantom
from cathgym.scenarios.devices import DEFAULT_CATHETER, DEFAULT_GUIDEWIRE, Device
from cathgym.scenarios.scenario import Scenario, SourceFrame, Target, View
from cathgym.scenarios.tree import Branch, VesselTree
from cathgym.storage.settings import Settings, read_settings

FORMAT_VERSION = 1
BUILT_IN = re.compile(r"phantom|arch(?:-(?P<number>\d+))?")


class _BranchTable(Settings):
    name: str
    parent: str | None = None
    rows_mm: list[tuple[float, float, float, float]]


class _Document(Settings):
    format_version: int
    name: str
    friction: float = Field(default=0.1, ge=0, le=2)
    max_steps: int = Field(default=200, ge=1)
    view: View = View()
    guidewire: Device = DEFAULT_GUIDEWIRE
    catheter: Device = DEFAULT_CATHETER
    source: SourceFrame | None = None
    targets: list[Target]
    branches: list[_BranchTable] = Field(min_length=1)


def load_scenario(source: str | Path) -> Scenario:
    """`phantom`, `arch-N` for the arch with that number, or a TOML file."""
    if isinstance(source, str) and (built_in := BUILT_IN.fullmatch(source)):
        return flat_phantom() if source == "phantom" else aortic_arch(int(built_in["number"] or 0))
    path = Path(source)
    if not path.is_file():
        raise UserError(f"scenario {str(source)!r} is not phantom, arch, arch-N or an existing file")
    document = read_settings(path, _Document, FORMAT_VERSION)
    try:
        tree = VesselTree([Branch(b.name, np.array(b.rows_mm), b.parent) for b in document.branches])
        settings = {key: getattr(document, key) for key in ("guidewire", "catheter", "view", "friction", "max_steps")}
        return Scenario(document.name, tree, tuple(document.targets), source=document.source, **settings)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def scenario_toml(scenario: Scenario) -> str:
    settings = {
        "format_version": FORMAT_VERSION,
        "name": scenario.name,
        "friction": scenario.friction,
        "max_steps": scenario.max_steps,
        **{key: getattr(scenario, key).model_dump(exclude_none=True) for key in ("view", "guidewire", "catheter")},
        **({"source": scenario.source.model_dump()} if scenario.source else {}),
        "targets": [target.model_dump() for target in scenario.targets],
    }
    parts = [tomlkit.dumps(settings)]
    for branch in scenario.tree.branches:
        names = {"name": branch.name} | ({} if branch.parent is None else {"parent": branch.parent})
        rows = "".join(f"    {row},\n" for row in branch.rows_mm.round(3).tolist())
        parts.append(f"[[branches]]\n{tomlkit.dumps(names)}rows_mm = [  # x, y, z, radius\n{rows}]\n")
    return "\n".join(parts)
