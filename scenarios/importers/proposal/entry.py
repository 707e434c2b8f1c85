"""The vessel end at which the devices enter."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import RAS_TO_LPS, Anatomy, place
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
ASCENDING_RADII = 10.0  # a limb this short may ascend even so, where the scan cut the descending aorta shorter
WIDE_SHARE = 0.5  # of the radius at an arch's apex; where its vessel is narrower, the aorta has ended
DESCENDING_RADII = 12.0  # a whole descending aorta is longer than so many of those radii
DESCENDING_RATIO = 1.8  # and so many times as long as the ascending
ASCENDING_WIDTH = 0.9  # of the apex's radius, which the ascending aorta has at least, and an iliac artery has not
SAC_RADII, NECK_SHARE = 3.5, 0.7  # an aneurysm lies within so many of its radii of a fork, behind a neck this narrow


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
    """The femoral and the ascending end, if the vessels hold an aortic arch."""
    fullest = _fullest_way(graph, widest)
    # The widest way leaves a narrowed arch by a branch, and then the way that holds the most blood is the aorta.
    for vessel in (RootedGraph(graph, widest).main_vessel(), fullest):
        apex = arch_apex(graph.rows[vessel])
        if apex is not None and calibres.get(vessel[-1], 0) >= FEMORAL_SHARE * calibres[widest]:
            is_heart = _starts_at_heart(graph.rows[vessel], apex, calibres[vessel[-1]])
            return (vessel[-1], widest) if is_heart else (widest, vessel[-1])
    return _whole_aorta_ends(graph, _fullest_way(graph, fullest[-1])) or (None, None)


def _starts_at_heart(rows: np.ndarray, apex: int, last_mm: float) -> bool:
    """Whether an arch's wider end is the heart's. `last_mm` is the calibre of its other end."""
    arc, least_mm = arc_lengths(rows), WIDE_SHARE * rows[apex, 3]
    first, second = (np.median(radii[radii >= least_mm]) for radii in (rows[: apex + 1, 3], rows[apex:, 3]))
    ends_in_coronary = last_mm < least_mm and second > first
    is_near = arc[apex] < max(ASCENDING_SHARE * arc[-1], ASCENDING_RADII * first)
    return is_near and not ends_in_coronary


def _whole_aorta_ends(graph: CurveGraph, vessel: list[int]) -> tuple[int, int] | None:
    """It may run out into an iliac artery and a coronary, so its limbs are judged, and not its ends."""
    if (apex := arch_apex(graph.rows[vessel])) is None:
        return None
    apex_mm = graph.rows[vessel[apex], 3]
    is_wide = graph.rows[:, 3] >= WIDE_SHARE * apex_mm

    def wide_mm(limb: list[int]) -> float:
        return np.diff(arc_lengths(graph.rows[limb]))[is_wide[limb[1:]]].sum()

    ascending, descending = sorted([vessel[apex::-1], vessel[apex:]], key=wide_mm)
    is_long = wide_mm(descending) > max(DESCENDING_RADII * apex_mm, DESCENDING_RATIO * wide_mm(ascending))
    ascending_mm = np.median(graph.rows[ascending, 3][is_wide[ascending]])
    return (descending[-1], ascending[-1]) if is_long and ascending_mm >= ASCENDING_WIDTH * apex_mm else None


def _fullest_way(graph: CurveGraph, start: int) -> list[int]:
    """The nodes to the end whose way from `start` holds the most blood."""
    volumes, ends = graph.edges.copy(), np.flatnonzero(graph.degrees == 1)
    volumes.data *= graph.rows[volumes.indices, 3] ** 2
    volume_to = csgraph.dijkstra(volumes, indices=start)
    return RootedGraph(graph, start).way_to(int(ends[volume_to[ends].argmax()]))


def arch_apex(rows: np.ndarray) -> int | None:
    """The row at which a vessel as wide as an aorta turns back, if it does."""
    to_first, to_last = rows[0, :3] - rows[:, :3], rows[-1, :3] - rows[:, :3]
    first_mm, last_mm = np.linalg.norm(to_first, axis=1), np.linalg.norm(to_last, axis=1)
    apex = int(np.argmax(first_mm + last_mm))
    turns_back = to_first[apex] @ to_last[apex] > np.cos(np.radians(ARCH_DEG)) * first_mm[apex] * last_mm[apex]
    return apex if turns_back and rows[apex, 3] >= AORTA_MM else None


def _calibre(graph: CurveGraph, end: int) -> float:
    """Inside the vessel that it forks from, a branch has that one's radius. A stub or a sac counts for little."""
    *nodes, fork = run = graph.run_from(end)
    radii = graph.rows[run, 3]
    neck_mm, is_short = radii[radii.argmax() :].min(), arc_lengths(graph.rows[run])[-1] < SAC_RADII * radii.max()
    if is_short and neck_mm < NECK_SHARE * radii.max() and graph.degrees[fork] > 2:
        return float(neck_mm / 2)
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
