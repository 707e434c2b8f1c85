"""The vessel end at which the devices enter."""

import numpy as np

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import Anatomy, place
from cathgym.scenarios.importers.branching import RootedGraph
from cathgym.scenarios.importers.graph import CurveGraph
from cathgym.scenarios.tree import arc_lengths

END_NODES = 20  # over which an end's calibre is taken
ROOT_SHARE = 0.6  # of the widest end's calibre; a narrower root is only where a program began
NEAR_MM, NEAR_RADII = 15.0, 3.0  # a user's point is within either of the end that is meant
AORTA_MM = 3.5  # an infant's arch has this radius, and an adult's carotid siphon less
ARCH_DEG = 105.0  # the widest angle that an arch's two ends make at its apex
RAS_TO_LPS = np.array([-1, -1, 1])


def choose_entry(graph: CurveGraph, anatomy: Anatomy, near_mm: np.ndarray | None) -> tuple[int, str]:
    """A node, and why it was chosen."""
    ends = np.flatnonzero(graph.degrees == 1)
    if not len(ends):
        raise UserError("the curves form a closed ring, with no end at which devices could enter")

    def nearest(point_mm: np.ndarray) -> int:
        return int(ends[np.linalg.norm(graph.rows[ends, :3] - point_mm, axis=1).argmin()])

    if near_mm is not None:
        end = nearest(near_mm)
        _check_meant(near_mm, graph.rows[end], graph.rows[nearest(near_mm * RAS_TO_LPS)], anatomy.frame)
        return end, "the end nearest --entry"
    if anatomy.entry_mm is not None:
        return nearest(anatomy.entry_mm), "the end nearest the file's insertion point"
    calibres = {int(end): _calibre(graph, end) for end in ends}
    inflow, reason = max(calibres, key=calibres.__getitem__), "guessed to be the inflow, as the widest end"
    if anatomy.inflow_mm is not None:
        root = nearest(anatomy.inflow_mm)
        is_end = np.linalg.norm(graph.rows[root, :3] - anatomy.inflow_mm) < NEAR_MM
        if is_end and calibres[root] >= ROOT_SHARE * calibres[inflow]:
            inflow, reason = root, "the root of the file's tree"
    vessel = RootedGraph(graph, inflow).main_vessel()
    if (apex := arch_apex(graph.rows[vessel])) is not None and vessel[-1] in calibres:
        arc = arc_lengths(graph.rows[vessel])
        return vessel[-1 if arc[apex] < arc[-1] / 2 else 0], "guessed to be the femoral side of an aortic arch"
    return inflow, reason


def arch_apex(rows: np.ndarray) -> int | None:
    """The row at which a vessel as wide as an aorta turns back, if it does."""
    to_first, to_last = rows[0, :3] - rows[:, :3], rows[-1, :3] - rows[:, :3]
    first_mm, last_mm = np.linalg.norm(to_first, axis=1), np.linalg.norm(to_last, axis=1)
    apex = int(np.argmax(first_mm + last_mm))
    turns_back = to_first[apex] @ to_last[apex] > np.cos(np.radians(ARCH_DEG)) * first_mm[apex] * last_mm[apex]
    is_wide = rows[apex, 3] >= max(AORTA_MM, 0.4 * rows[:, 3].max())
    return apex if turns_back and is_wide else None


def _calibre(graph: CurveGraph, end: int) -> float:
    """Inside the vessel that it forks from, a branch has that one's radius."""
    *nodes, fork = graph.run_from(end)
    rows = graph.rows[nodes[:END_NODES]]
    outside = np.linalg.norm(rows[:, :3] - graph.rows[fork, :3], axis=1) > graph.rows[fork, 3]
    return float(np.median(rows[outside, 3]) if outside.any() else rows[0, 3] / 2)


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
