"""The stretches of vessel in which targets are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from cathgym.errors import UserError, did_you_mean
from cathgym.scenarios.importers.anatomy import is_unnamed
from cathgym.scenarios.importers.proposal.entry import FEMORAL_SHARE, arch_apex
from cathgym.scenarios.scenario import Target
from cathgym.scenarios.tree import VesselTree

NARROWEST_MM = 0.5  # the least radius at a target
PASSABLE_MM = 0.25  # the least radius of a narrowing on the way to it
ROUNDING_MM = 0.01
MAX_TARGETS = 8
MAIN_SHARE = 0.5  # of the widest side branch's calibre; it is divided by the turns on the way
FROM_MM, TO_MM = 15.0, 70.0  # along a branch, from where it has left its parent
FROM_RADII, TO_RADII, LEAST_MM = 5, 20, 6.0  # a narrow branch's stretch lies nearer, but beyond arrival from its parent
END_MM = 4.0  # kept clear at a branch's end
LEAST_DEPTH_MM = 18.0  # from the entry; the wire starts almost within arrival of that
TRUNK_SHARE = 0.75  # of its length, from which a vessel with no branches holds targets
NECK_MM = 120.0  # from the arch; forks farther on are in the head or the arm
NECK_SHARE = 0.1  # of the arch's radius; narrower branches feed neither
INFLOW_DEG = 90.0  # another inflow turns back by more than this
INFLOW_SHARE = 0.75  # of the entry's radius, which another inflow has at its end
BRIDGE_SHARE = 0.6  # of a vessel's radius; a narrower way to it is a communicating artery, and not its own inflow
HEADING_NODES = 8


@dataclass(frozen=True)
class Offer:
    """A branch that can hold a target."""

    nodes: np.ndarray  # those of the stretch
    calibre_mm: float  # the least radius on the way to it
    is_stub: bool  # the branch hardly leaves its parent, as a bump in a rough wall does


def choose_targets(tree: VesselTree, wanted: Sequence[str] = ()) -> tuple[tuple[Target, ...], str]:
    """The targets, and why these branches were chosen."""
    names = list(tree.spans)
    exits = {name: _exit(tree, name) for name in names}
    narrowest = _narrowest_on_the_way(tree)
    offers = {name: offer for name in names if (offer := _offer(tree, name, exits[name], narrowest))}
    sides = [name for name in offers if name != names[0]]
    limits = f"long enough for a target and {2 * NARROWEST_MM:g} mm wide, with a way to it of {2 * PASSABLE_MM:g} mm"
    for name in wanted:
        if name not in offers:
            cause = f"is not {limits}" if name in names else f"is not a branch{did_you_mean(name, names)}"
            raise UserError(f"--target {name!r} {cause}")
    if not offers:
        raise UserError(f"no branch is {limits}; if the file is not in mm, give --scale")
    if wanted:
        chosen, reason = list(dict.fromkeys(wanted)), "as stated"
    elif named := [name for name in sides if not is_unnamed(name)]:
        chosen, reason = named, "the named branches"
    elif neck := _without_stubs([name for name in _to_head_and_arms(tree) if name in offers], offers):
        chosen, reason = neck, "guessed to be the arch's branches to the head and arms"
        for name in chosen:  # before its last fork, a vessel such as the brachiocephalic trunk is still two
            forks = [
                tree.parents[tree.spans[b.name].start] for b in tree.branches if b.parent == name and b.name in neck
            ]
            offers[name] = _offer(tree, name, max([exits[name], *forks]), narrowest) or offers[name]
    else:
        chosen, reason = _main_branches(tree, offers, _other_inflows(tree, exits)), "the main branches, by calibre"
        if first_order := [name for name in chosen if _turns(tree, name) == 1]:  # past that fork it is a branch too
            fork = int(tree.parents[tree.spans[first_order[0]].start])
            if onward := _offer(tree, names[0], fork, narrowest):
                offers[names[0]] = onward
                chosen = [*chosen[: MAX_TARGETS - 1], names[0]]
        chosen = chosen or [names[0]]
    stretches = {name: tree.along_mm[offers[name].nodes[[0, -1]]].round(1) for name in chosen}
    return tuple(Target(branch=name, from_mm=low, to_mm=high) for name, (low, high) in stretches.items()), reason


def _exit(tree: VesselTree, name: str) -> int:
    """The node at which a branch leaves its parent's lumen."""
    span = tree.spans[name]
    if (parent := tree.branches[tree.branch_of[span.start]].parent) is None:
        return span.start
    wide = tree.nodes_mm[tree.spans[parent]]
    outside = (cdist(tree.nodes_mm[span, :3], wide[:, :3]) > wide[:, 3]).all(axis=1)
    return span.start + int(outside.argmax()) if outside.any() else span.stop - 1


def _narrowest_on_the_way(tree: VesselTree) -> np.ndarray:
    narrowest = tree.nodes_mm[:, 3].copy()
    for span in tree.spans.values():
        if span.start:
            narrowest[span.start] = min(narrowest[span.start], narrowest[tree.parents[span.start]])
        narrowest[span] = np.minimum.accumulate(narrowest[span])
    return narrowest


def _offer(tree: VesselTree, name: str, first: int, narrowest: np.ndarray) -> Offer | None:
    """A stretch past the node `first`."""
    span = tree.spans[name]
    nodes = np.arange(first, span.stop)
    past_mm, radii = tree.along_mm[nodes] - tree.along_mm[first], tree.nodes_mm[nodes, 3]
    usable = (radii >= NARROWEST_MM - ROUNDING_MM) & (narrowest[nodes] >= PASSABLE_MM)
    usable &= (past_mm > 0) & (past_mm <= past_mm[-1] - min(END_MM, past_mm[-1] / 4))
    usable &= tree.depth_mm[nodes] >= LEAST_DEPTH_MM
    if not usable.any():
        return None
    room_mm = past_mm[usable][-1]
    if first:
        radius = np.median(radii[past_mm <= TO_MM])
        low = min(np.clip(FROM_RADII * radius, LEAST_MM, FROM_MM), room_mm / 2)
        high = np.clip(TO_RADII * radius, 2 * LEAST_MM, TO_MM)
    else:
        low, high = TRUNK_SHARE * room_mm, room_mm
    stretch = nodes[usable & (past_mm >= low) & (past_mm <= high)]
    return Offer(stretch, float(narrowest[stretch[-1]]), bool(room_mm < LEAST_MM)) if len(stretch) else None


def _to_head_and_arms(tree: VesselTree) -> list[str]:
    """Where the first vessel is an arch: the branches that rise above it, and their forks in the neck."""
    aorta = tree.nodes_mm[tree.branch_of == 0]
    if (apex := arch_apex(aorta)) is None:
        return []
    entry_mm = np.median(aorta[:HEADING_NODES, 3])
    if aorta[apex:, 3].max() < entry_mm and aorta[-1, 3] < FEMORAL_SHARE * entry_mm:  # as a pulmonary artery tapers
        return []
    up = aorta[apex, :3] - aorta[0, :3]
    heights = (tree.nodes_mm[:, :3] - aorta[apex, :3]) @ up / np.linalg.norm(up)
    origins: dict[str, int] = {}  # the aorta's node from which each branch is reached
    for branch in tree.branches[1:]:
        origins[branch.name] = origins.get(str(branch.parent), int(tree.parents[tree.spans[branch.name].start]))
    rising = {origin for name, origin in origins.items() if heights[tree.spans[name]].max() > 0}
    return [
        name
        for name, origin in origins.items()
        if origin in rising
        and tree.depth_mm[tree.spans[name].start] - tree.depth_mm[origin] < NECK_MM
        and np.median(tree.nodes_mm[tree.spans[name], 3]) >= NECK_SHARE * aorta[apex, 3]
    ]


def _without_stubs(names: list[str], offers: dict[str, Offer]) -> list[str]:
    return [name for name in names if not offers[name].is_stub] or names


def _turns(tree: VesselTree, name: str) -> int:
    """How many times the way to a branch leaves the vessel that it is in."""
    return len(np.unique(tree.branch_of[tree.route(tree.spans[name].start)])) - 1


def _main_branches(tree: VesselTree, offers: dict[str, Offer], inflows: set[str]) -> list[str]:
    """Side branches, those first that are wide and few turns from the entry."""
    ranks = {name: offer.calibre_mm / turns for name, offer in offers.items() if (turns := _turns(tree, name))}
    names = _without_stubs([name for name in ranks if name not in inflows] or list(ranks), offers)
    direct = [name for name in names if offers[name].calibre_mm >= BRIDGE_SHARE * _radius(tree, offers[name].nodes)]
    ranked = sorted(direct or names, key=lambda name: -ranks[name])[:MAX_TARGETS]
    return [name for name in ranked if ranks[name] >= MAIN_SHARE * ranks[ranked[0]]]


def _radius(tree: VesselTree, nodes: np.ndarray) -> float:
    return float(np.median(tree.nodes_mm[nodes, 3]))


def _other_inflows(tree: VesselTree, exits: dict[str, int]) -> set[str]:
    """Vessels like the other vertebral artery, which a device would enter against the flow; and their branches."""
    inflows: set[str] = set()
    entry_mm = np.median(tree.nodes_mm[:HEADING_NODES, 3])
    for branch in tree.branches[1:]:
        span, left = tree.spans[branch.name], exits[branch.name]
        before = tree.nodes_mm[tree.route(int(tree.parents[span.start]))[-HEADING_NODES:]]
        after = tree.nodes_mm[left : span.stop][:HEADING_NODES]
        heading, onward = before[-1, :3] - before[0, :3], after[-1, :3] - before[-1, :3]
        lengths = np.linalg.norm(heading) * np.linalg.norm(onward)
        turns_back = heading @ onward < np.cos(np.radians(INFLOW_DEG)) * lengths
        ends_wide = _radius(tree, np.arange(left, span.stop)[-HEADING_NODES:]) > INFLOW_SHARE * entry_mm
        if branch.parent in inflows or (turns_back and ends_wide):
            inflows.add(branch.name)
    return inflows
