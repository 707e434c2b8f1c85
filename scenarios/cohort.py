"""One scenario or many, from which each episode draws one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cathgym.errors import UserError
from cathgym.scenarios.anatomies.arch import Split, draw_arch
from cathgym.scenarios.files import BUILT_IN, load_scenario
from cathgym.scenarios.scenario import Scenario

Member = str | Path | Scenario
NEW_ARCH = "arch"  # the member that is a different arch in each episode


class Cohort:
    """A scenario's name, a file, a `Scenario`, a folder of files, or a list of any of these.

    `members` maps distinct names to scenarios. The one for `arch` is an example of those that are drawn.
    """

    def __init__(self, source: Member | Sequence[Member], anatomies: Split = "train") -> None:
        sources = list(expanded(source))
        self._anatomies = anatomies
        self._new_arches = NEW_ARCH in sources
        if sources.count(NEW_ARCH) > 1:
            raise UserError("a cohort holds 'arch' only once: it is already a new arch each time it is drawn")
        fixed = [member for member in sources if member != NEW_ARCH]
        scenarios = [member if isinstance(member, Scenario) else load_scenario(member) for member in fixed]
        names = _distinct_names(fixed, scenarios, taken={NEW_ARCH} if self._new_arches else set())
        self.members = {
            name: scenario if scenario.name == name else replace(scenario, name=name)
            for name, scenario in zip(names, scenarios, strict=True)
        }
        self._named_as = {
            str(member): name for member, name in zip(fixed, names, strict=True) if isinstance(member, str | Path)
        }
        if self._new_arches:
            self.members[NEW_ARCH] = draw_arch(np.random.default_rng(0), anatomies)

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
        return draw_arch(rng, self._anatomies) if self._new_arches and name == NEW_ARCH else self.members[name]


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
