"""One scenario or many, from which each episode draws one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cathgym.errors import UserError
from cathgym.scenarios.anatomies.stroke import stroke_scenario
from cathgym.scenarios.files import BUILT_IN, load_scenario
from cathgym.scenarios.library import make_device
from cathgym.scenarios.phases import PHASES, PhaseName, posed
from cathgym.scenarios.scenario import Scenario
from cathgym.storage.settings import check_choice

Member = str | Path | Scenario
Split = Literal["train", "test"]
GENERATORS = ("arch", "stroke", "clot")  # the members that are a different anatomy in each episode
REDRAWS = 100


def draw_number(rng: np.random.Generator, split: Split) -> int:
    """Training anatomies have even numbers and test anatomies odd ones, so the two sets share none."""
    return 2 * int(rng.integers(2**40)) + (split == "test")


class Cohort:
    """A scenario's name, a file, a `Scenario`, a folder of files, or a list of any of these.

    `members` maps distinct names to scenarios. The one for a generator, such as `arch`, is an example of those drawn.
    Every member is posed as the `phase`, if there is one, and then takes the `guidewire` and `catheter` given.
    """

    def __init__(
        self,
        source: Member | Sequence[Member],
        anatomies: Split = "train",
        phase: PhaseName | None = None,
        guidewire: Any = None,
        catheter: Any = None,
    ) -> None:
        if phase is not None:
            check_choice("phase", phase, tuple(PHASES))
        sources = list(expanded(source))
        self._anatomies, self.phase = anatomies, phase
        self._devices = {"guidewire": guidewire, "catheter": catheter}
        self.generators = [str(member) for member in sources if member in GENERATORS]
        if twice := [name for name, count in Counter(self.generators).items() if count > 1]:
            raise UserError(f"a cohort holds {twice[0]!r} only once: it is already a new one each time it is drawn")
        fixed = [member for member in sources if member not in GENERATORS]
        scenarios = [self._prepared(member) for member in fixed]
        names = _distinct_names(fixed, scenarios, taken=set(self.generators))
        self.members = {
            name: scenario if scenario.name == name else replace(scenario, name=name)
            for name, scenario in zip(names, scenarios, strict=True)
        }
        self._named_as = {
            str(member): name for member, name in zip(fixed, names, strict=True) if isinstance(member, str | Path)
        }
        for name in self.generators:
            self.members[name] = self._draw(name, np.random.default_rng(0))

    def _draw(self, generator: str, rng: np.random.Generator) -> Scenario:
        for _ in range(REDRAWS * any(wanted is not None for wanted in self._devices.values())):
            with suppress(UserError):  # the user's devices may be too wide or too short for this one
                return self._prepared(f"{generator}-{draw_number(rng, self._anatomies)}")
        return self._prepared(f"{generator}-{draw_number(rng, self._anatomies)}")

    def _prepared(self, member: Member) -> Scenario:
        built_in = BUILT_IN.fullmatch(member) if isinstance(member, str) else None
        if self.phase and built_in and built_in["kind"] in ("stroke", "clot"):
            if built_in["kind"] == "clot" and self.phase != "clot":
                raise UserError(f"a clot scenario is the second phase, so it needs phase='clot', not {self.phase!r}")
            scenario = stroke_scenario(int(built_in["number"]), self.phase)
        else:
            scenario = member if isinstance(member, Scenario) else load_scenario(member)
            scenario = posed(scenario, self.phase) if self.phase else scenario
        chosen: dict[str, Any] = {
            role: make_device(role, wanted, getattr(scenario, role))
            for role, wanted in self._devices.items()
            if wanted is not None
        }
        return replace(scenario, **chosen) if chosen else scenario

    @property
    def is_flat(self) -> bool:
        return all(scenario.is_flat for scenario in self.members.values())

    def choose(self, seed: int) -> str:
        """A member's name. Each is as likely as another."""
        names = list(self.members)
        if len(names) == 1:
            return names[0]
        # A stream of its own keeps a member's episode the same as it is outside the cohort.
        return names[np.random.default_rng(seed).spawn(1)[0].integers(len(names))]

    def scenario(self, name: str, rng: np.random.Generator) -> Scenario:
        """By its own name, or as it was named in the list."""
        if isinstance(name, str | Path) and name not in self.members:
            name = self._named_as.get(str(name), name)
        if not isinstance(name, str) or name not in self.members:
            raise UserError(f"scenario {name!r} is not one of the cohort's: {'; '.join(self.members)}")
        return self._draw(name, rng) if name in self.generators else self.members[name]


def expanded(source: Member | Sequence[Member]) -> Iterator[Member]:
    if isinstance(source, list | tuple) and source:
        for member in source:
            yield from expanded(member)
    elif not isinstance(source, str | Path | Scenario):
        raise UserError(f"scenario={source!r:.60} is not a name, a file, a folder, a Scenario or a list of one or more")
    elif isinstance(source, Scenario) or is_built_in(source) or not (source and Path(source).is_dir()):
        yield source
    elif files := sorted(Path(source).glob("[!.]*.toml")):
        yield from files
    else:
        raise UserError(f"the folder {source} holds no scenario: it needs .toml files, as `scenario import` writes")


def is_built_in(member: Member) -> bool:
    return isinstance(member, str) and BUILT_IN.fullmatch(member) is not None


def _distinct_names(sources: list[Member], scenarios: list[Scenario], taken: set[str]) -> list[str]:
    """A scenario keeps its own name unless another has it too. Then its file's name tells it apart, or a number."""
    counts = Counter(scenario.name for scenario in scenarios)
    names: list[str] = []
    for source, scenario in zip(sources, scenarios, strict=True):
        wanted = scenario.name
        if counts[wanted] > 1 and not isinstance(source, Scenario) and not is_built_in(source):
            wanted = Path(source).stem
        name, number = wanted, 1
        while name in taken:
            number += 1
            name = f"{wanted} ({number})"
        taken.add(name)
        names.append(name)
    return names
