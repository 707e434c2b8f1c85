"""A scenario proposed for a user's vessels: entry, targets, view and devices."""

from dataclasses import replace

import numpy as np

from cathgym.errors import UserError
from cathgym.scenarios.devices import DEFAULT_CATHETER, DEFAULT_GUIDEWIRE, MIN_INSERTION_MM, Device
from cathgym.scenarios.importers.graph import CurveGraph, is_unnamed
from cathgym.scenarios.scenario import Scenario, Target
from cathgym.scenarios.tree import Branch, VesselTree

NARROWEST_MM = 1.0  # the least radius on the way to a target
MAX_TARGETS = 8
TARGET_SPAN_MM = (15.0, 70.0)  # along a branch, from where it has left its parent


def propose_scenario(name: str, curves: list[Branch], entry_mm: np.ndarray | None = None) -> tuple[Scenario, list[str]]:
    """The scenario, and a line for each choice made."""
    rows = np.vstack([curve.rows_mm for curve in curves])
    size, widest = np.ptp(rows[:, :3], axis=0).max(), rows[:, 3].max()
    if not (20 <= size <= 2500 and 0.5 <= widest <= 50):
        raise UserError(
            f"the vessels span {size:.3g} with radii up to {widest:.3g}, which is implausible in mm: "
            "give --scale, such as 1000 for metres, 10 for cm or 0.001 for microns"
        )
    graph = CurveGraph(curves)
    entry = graph.choose_entry(entry_mm)
    tree = VesselTree(graph.branches(entry))
    targets, ends = _targets(tree)
    routes = [tree.route(end) for end in ends]
    shared = min(tree.depth_mm[route[tree.branch_of[route] == 0][-1]] for route in routes)
    start = max(min(shared, tree.depth_mm[ends].min() - 40) - 70, MIN_INSERTION_MM + 4)
    nodes = np.unique(np.concatenate(routes))
    guidewire, catheter = _devices(tree, nodes, start)
    tree, placed = _face_the_viewer(tree, nodes[tree.depth_mm[nodes] >= start - 25], ends)
    steps = max(int(3 * (tree.depth_mm[ends].max() - start)), 200)
    notes = [
        f"Joined {len(curves)} curves into {len(tree.branches)} branches.",
        f"Entry: the end of {tree.branches[0].name!r} at {graph.rows[entry, :3].round(1).tolist()} (see --entry).",
        "Targets: " + ", ".join(f"{t.branch} ({t.from_mm:g} to {t.to_mm:g} mm)" for t in targets) + ".",
        f"View: {placed}.",
        f"Devices: a {guidewire.diameter_mm:g} mm guidewire in a {catheter.diameter_mm:g} mm catheter, "
        f"up to {guidewire.length_mm:g} mm long, starting {catheter.start_mm:g} mm in.",
    ]
    return Scenario(name, tree, targets, guidewire, catheter, max_steps=steps), notes


def _targets(tree: VesselTree) -> tuple[tuple[Target, ...], list[int]]:
    """The branches that their author named, or else the widest. Also each target's last node."""
    narrowest = tree.nodes_mm[:, 3].copy()
    offers = []
    for branch, span in zip(tree.branches, tree.spans.values(), strict=True):
        clear_mm = 0.0
        if branch.parent is not None:
            narrowest[span.start] = min(narrowest[span.start], narrowest[tree.parents[span.start]])
            clear_mm = tree.nodes_mm[tree.parents[span.start], 3]
        else:
            narrowest[:4] = narrowest[:4].max()  # the entry's rounded end is no obstacle
        narrowest[span] = np.minimum.accumulate(narrowest[span])
        along = tree.along_mm[span]
        low, high = (clear_mm + at for at in TARGET_SPAN_MM) if span.start else (max(0.75 * along[-1], 50), np.inf)
        usable = np.flatnonzero(
            (along >= low) & (along <= min(high, along[-1] - 4)) & (narrowest[span] >= NARROWEST_MM)
        )
        if len(usable):
            first, last = along[usable[[0, -1]]].round(1)
            offers.append((Target(branch=branch.name, from_mm=first, to_mm=last), span.start + int(usable[-1])))
    sides = [offer for offer in offers if offer[0].branch != tree.branches[0].name]
    named = [offer for offer in sides if not is_unnamed(offer[0].branch)]
    chosen = named or sorted(sides if len(sides) > 2 else offers, key=lambda o: -narrowest[o[1]])[:MAX_TARGETS]
    if not chosen:
        raise UserError(f"no branch is long enough for a target and {2 * NARROWEST_MM:g} mm wide all the way to it")
    return tuple(target for target, _ in chosen), [end for _, end in chosen]


def _devices(tree: VesselTree, nodes: np.ndarray, start_mm: float) -> tuple[Device, Device]:
    narrowest = tree.nodes_mm[nodes[nodes >= 4], 3].min()
    length, trunk = (
        np.ceil(tree.depth_mm[nodes].max() / 10) * 10 + 80,
        np.floor(tree.along_mm[tree.branch_of == 0][-1]),
    )
    guidewire = {"length_mm": length, "start_mm": min(round(start_mm) + 18, trunk)}
    catheter = {"length_mm": length, "start_mm": min(round(start_mm), trunk)}
    if narrowest < 2.5:  # a narrow mouth takes a tighter hook, and a softer wire follows it in
        guidewire |= {"bend_deg": 100, "bend_radius_mm": 8, "soft_mm": 20, "transition_mm": 40}
    if narrowest < 1.3:
        guidewire["diameter_mm"], catheter["diameter_mm"] = 0.46, 1.0
    return Device(**DEFAULT_GUIDEWIRE.model_dump() | guidewire), Device(**DEFAULT_CATHETER.model_dump() | catheter)


def _face_the_viewer(tree: VesselTree, nodes: np.ndarray, ends: list[int]) -> tuple[VesselTree, str]:
    """Move the tree rigidly, so that the part to navigate is centred and seen from its flattest side."""
    points = tree.nodes_mm[nodes, :3]
    centre, axes, note = (points.min(axis=0) + points.max(axis=0)) / 2, np.eye(3), "the vessels are centred"
    if np.ptp(tree.nodes_mm[:, 2]) < 1e-6:
        centre[2] = tree.nodes_mm[0, 2]
    else:
        depth = np.linalg.eigh(np.cov(points.T))[1][:, 0]
        down = points[0] - tree.nodes_mm[ends, :3].mean(axis=0)
        down -= down @ depth * depth
        down /= np.linalg.norm(down)
        axes = np.array([np.cross(down, depth), down, depth])
        if (points[0] - centre) @ axes[0] < 0:  # turn, never mirror
            axes *= [[-1], [1], [-1]]
        note += f" and turned to be seen along {axes[2].round(2).tolist()}, with the entry at the bottom"
    moved = [np.column_stack([((b.rows_mm[:, :3] - centre) @ axes.T).round(6), b.rows_mm[:, 3]]) for b in tree.branches]
    return VesselTree([replace(b, rows_mm=rows) for b, rows in zip(tree.branches, moved, strict=True)]), note
