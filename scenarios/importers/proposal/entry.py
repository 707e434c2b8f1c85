"""The vessel end at which the devices enter."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import Anatomy, place
from cathgym.scenarios.importers.branching import RootedGraph
from cathgym.scenarios.importers.graph import CurveGraph
from cathgym.scenarios.tree import arc_lengths

END_NODES = 20  # over which an end's calibre is taken
ALIKE_SHARE = 0.95  # of the widest end's calibre
ROOT_SHARE = 0.6  # of the widest end's calibre; a narrower root is only where a program began
NEAR_MM, NEAR_RADII = 15.0, 3.0  # a user's point is within either of the end that is meant
AORTA_MM = 3.5  # an infant's arch has this radius, and an adult's carotid siphon less
ARCH_DEG = 105.0  # the widest angle that an arch's two ends make at its apex
FEMORAL_SHARE = 0.25  # of an aorta's widest end, its other has at least; a lung's arteries taper further
ASCENDING_SHARE = 0.6  # of an aorta's length; its wider end is the heart's, unless it lies farther from the apex
RAS_TO_LPS = np.array([-1, -1, 1])


class Entry(NamedTuple):
    node: int
    reason: str
    heart: int | None  # the node at the ascending end of an aortic arch


def choose_entry(graph: CurveGraph, anatomy: Anatomy, near_mm: np.ndarray | None) -> Entry:
    ends = np.flatnonzero(graph.degrees == 1)
    if not len(ends):
        raise UserError("the curves form a closed ring, with no end at which devices could enter")

    def nearest(point_mm: np.ndarray) -> int:
        return int(ends[np.linalg.norm(graph.rows[ends, :3] - point_mm, axis=1).argmin()])

    calibres = {end: _calibre(graph, end) for end in ends.tolist()}
    # Of ends that are equally wide, as in a printed phantom, the inflow is the one that the others spread away from.
    alike = [end for end, calibre in calibres.items() if calibre >= ALIKE_SHARE * max(calibres.values())]
    widest = max(alike, key=lambda end: np.linalg.norm(graph.rows[ends, :3] - graph.rows[end, :3], axis=1).mean())
    femoral, heart = _aorta_ends(graph, widest, calibres)
    if near_mm is not None:
        end = nearest(near_mm)
        _check_meant(near_mm, graph.rows[end], graph.rows[nearest(near_mm * RAS_TO_LPS)], anatomy.frame)
        return Entry(end, "the end nearest --entry", heart)
    if anatomy.entry_mm is not None:
        return Entry(nearest(anatomy.entry_mm), "the end nearest the file's insertion point", heart)
    if femoral is not None:
        return Entry(femoral, "guessed to be the femoral side of an aortic arch", heart)
    if anatomy.inflow_mm is not None:
        root = nearest(anatomy.inflow_mm)
        is_end = np.linalg.norm(graph.rows[root, :3] - anatomy.inflow_mm) < NEAR_MM
        if is_end and calibres[root] >= ROOT_SHARE * calibres[widest]:
            return Entry(root, "the root of the file's tree", None)
    return Entry(widest, "guessed to be the inflow, as the widest end", None)


def _aorta_ends(graph: CurveGraph, widest: int, calibres: dict[int, float]) -> tuple[int, int] | tuple[None, None]:
    """The femoral and the ascending end, if the widest end is one of an arch's."""
    rooted, volumes = RootedGraph(graph, widest), graph.edges.copy()
    volumes.data *= graph.rows[volumes.indices, 3] ** 2
    volume_to = csgraph.dijkstra(volumes, indices=widest)
    # The widest way leaves a narrowed arch by a branch, and then the way that holds the most blood is the aorta.
    for vessel in (rooted.main_vessel(), rooted.way_to(max(calibres, key=lambda end: volume_to[end]))):
        apex = arch_apex(graph.rows[vessel])
        if apex is not None and calibres.get(vessel[-1], 0) >= FEMORAL_SHARE * calibres[widest]:
            arc = arc_lengths(graph.rows[vessel])
            return (vessel[-1], widest) if arc[apex] < ASCENDING_SHARE * arc[-1] else (widest, vessel[-1])
    return None, None


def arch_apex(rows: np.ndarray) -> int | None:
    """The row at which a vessel as wide as an aorta turns back, if it does."""
    to_first, to_last = rows[0, :3] - rows[:, :3], rows[-1, :3] - rows[:, :3]
    first_mm, last_mm = np.linalg.norm(to_first, axis=1), np.linalg.norm(to_last, axis=1)
    apex = int(np.argmax(first_mm + last_mm))
    turns_back = to_first[apex] @ to_last[apex] > np.cos(np.radians(ARCH_DEG)) * first_mm[apex] * last_mm[apex]
    return apex if turns_back and rows[apex, 3] >= AORTA_MM else None


def _calibre(graph: CurveGraph, end: int) -> float:
    """Inside the vessel that it forks from, a branch has that one's radius."""
    *nodes, fork = graph.run_from(end)
    rows = graph.rows[nodes[:END_NODES]]
    outside = np.linalg.norm(rows[:, :3] - graph.rows[fork, :3], axis=1) > graph.rows[fork, 3]
    return float(np.percentile(rows[outside, 3], 75) if outside.any() else rows[0, 3] / 2)


def _check_meant(point_mm: np.ndarray, end: np.ndarray, end_if_ras: np.ndarray, frame: str) -> None:
    gap, gap_if_ras = np.linalg.norm(end[:3] - point_mm), np.linalg.norm(end_if_ras[:3] - point_mm * RAS_TO_LPS)
    is_far = gap > max(NEAR_MM, NEAR_RADII * end[3])
    fits_ras = gap_if_ras < min(gap / 3, NEAR_MM)
    if is_far or (fits_ras and "LPS" in frame and gap > 2 * end[3]):
        advice = f"if yours is RAS, give --entry={place(point_mm * RAS_TO_LPS)}"
        raise UserError(
            f"--entry is {gap:.0f} mm from the nearest vessel end. It is read in mm, in {frame}; "
            + (advice if fits_ras else f"that end is at {place(end)}")
        )
