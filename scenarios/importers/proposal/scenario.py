"""A scenario proposed for a user's vessels: entry, targets, view and devices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cathgym.errors import UserError
from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.scenarios.importers.anatomy import Anatomy, counted, place
from cathgym.scenarios.importers.branching import RootedGraph
from cathgym.scenarios.importers.graph import CurveGraph
from cathgym.scenarios.importers.proposal.devices import choose_devices, place_devices
from cathgym.scenarios.importers.proposal.entry import choose_entry
from cathgym.scenarios.importers.proposal.targets import choose_targets
from cathgym.scenarios.importers.proposal.view import choose_view
from cathgym.scenarios.importers.units import check_unit
from cathgym.scenarios.scenario import Scenario, SourceFrame, Target
from cathgym.scenarios.tree import VesselTree

STEPS_PER_MM, LEAST_STEPS = 5, 300
BEHIND_START_MM = 25.0  # is still in view


def propose_scenario(
    name: str, anatomy: Anatomy, entry_mm: np.ndarray | None = None, target_names: Sequence[str] = ()
) -> tuple[Scenario, list[str]]:
    """The scenario, and a line for each thing that was chosen, guessed or cut."""
    check_unit(anatomy, is_stated=True)
    graph = CurveGraph(anatomy, entry_mm)
    entry = choose_entry(graph, anatomy, entry_mm)
    branches, loop_notes = RootedGraph(graph, entry.node, entry.heart).branches()
    tree = VesselTree(branches)
    if tree.along_mm[tree.branch_of == 0][-1] < MIN_INSERTION_MM:
        raise UserError(
            f"the entry's vessel, {branches[0].name!r}, is too short to hold a device: choose another --entry"
        )
    targets, why_targets = choose_targets(tree, target_names or [t for t in anatomy.targets if t in tree.spans])
    routes = [tree.route(_node(tree, target, target.to_mm)) for target in targets]
    nearest_mm = min(tree.depth_mm[_node(tree, target, target.from_mm)] for target in targets)
    chosen = choose_devices(tree, routes)
    guidewire, catheter = place_devices(chosen, tree, routes, nearest_mm)
    centre, axes = choose_view(tree, routes, catheter.start_mm - BEHIND_START_MM)
    moved = [np.column_stack([((b.rows_mm[:, :3] - centre) @ axes.T).round(6), b.rows_mm[:, 3]]) for b in branches]
    farthest_mm = max(tree.depth_mm[route[-1]] for route in routes)
    scenario = Scenario(
        name,
        VesselTree([replace(branch, rows_mm=rows) for branch, rows in zip(branches, moved, strict=True)]),
        targets,
        guidewire,
        catheter,
        friction=chosen.friction,
        max_steps=max(int(STEPS_PER_MM * (farthest_mm - catheter.start_mm)), LEAST_STEPS),
        source=SourceFrame(origin_mm=centre.round(6).tolist(), axes=axes.round(9).tolist()),
    )
    stretches = ", ".join(f"{t.branch} ({t.from_mm:g} to {t.to_mm:g} mm)" for t in targets)
    turned = f" and turned to be seen along {axes[2].round(2).tolist()}, which opens the forks on the way"
    notes = [
        f"Found {counted(len(branches), 'branch')}.",
        *anatomy.notes,
        *graph.notes,
        *loop_notes,
        f"Entry: the end of {branches[0].name!r} at {place(tree.entry_mm)} in {anatomy.frame}; "
        f"{entry.reason} (see --entry).",
        f"Targets: {stretches}; {why_targets} (see --target).",
        f"View: the vessels are centred{'' if scenario.is_flat else turned}.",
        f"Devices: the guidewire {chosen.guidewire!r} ({guidewire.diameter_mm:g} mm) "
        f"in the catheter {chosen.catheter!r} ({catheter.diameter_mm:g} mm), "
        f"up to {guidewire.length_mm:g} mm long, starting {catheter.start_mm:g} mm in.",
    ]
    return scenario, notes


def _node(tree: VesselTree, target: Target, along_mm: float) -> int:
    span = tree.spans[target.branch]
    return span.start + int(np.abs(tree.along_mm[span] - along_mm).argmin())
