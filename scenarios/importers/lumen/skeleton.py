"""Centrelines through a lumen, with the radius of the largest sphere that fits at each point.

From the widest place, a path that keeps away from the wall runs to the farthest cell that no earlier path has passed,
until none is left. Each path is then centred on the wall's own points, which are finer than the cells.
"""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import Anatomy, counted
from cathgym.scenarios.importers.lumen.voxels import Lumen, cell_graph
from cathgym.scenarios.tree import Branch, arc_lengths, rows_at

CENTRING_POWER = 3  # a step costs its length over this power of its distance from the wall
ROUGH_SHARE = 0.1  # by which a cell's distance from the wall may be too large; an exact one takes far longer
PASSED_RADII, PASSED_CELLS = 1.6, 2.0  # a path has passed the cells within their sum
CORNER_RADII = 1.7  # this near its last cell, a path leaves the axis for the rim of the vessel's end
BUMP_RADII, BUMP_CELLS = 0.6, 1.5  # a path that ends less than their sum outside earlier vessels is a bump in the wall
WEDGE_SLOPE = 0.25  # a radius that grows faster than this is that of a slanted cut or a bulge, not of a tube
ONWARD_SHARE = 0.6  # of a tube's radius: an end this wide, and this far from its axis, continues it
NEAR_RADII = 3.0  # a tube within so many of its radii sets the scale by which an end is judged
PRONG_RADII = 5.0  # a flattened end splits into short prongs, up to this many of their radii apart
MEETING_RADII, OPEN_SHARE = 6.0, 0.5  # an end joins a centreline this near, if the way keeps this share of its radius
MAX_PATHS = 5000
CENTRING_STEPS = (0.6, 0.6, 0.3, 0.3, 0.15, 0.07)  # in cells
LEAST_RADII_LONG = 3.0  # a shorter shape is a lump
BESIDE_RADII, FLATTEST = 0.8, 0.8  # real vessels measure 0.3 to 0.6, and sheets and boxes over 0.85
WALL_SAMPLES = 4000
TREE_SHARE = 0.02  # of the largest piece; a smaller one is a speck
FITTING_RADII, LEAST_FITTING = 0.3, 0.5  # a vessel has this share of its wall within so many radii of our tubes


def extract_anatomy(path: Path, lumen: Lumen, near_mm: np.ndarray | None = None) -> Anatomy:
    """Of separate pieces, the one nearest `near_mm` is kept, or else the largest."""
    centres, edges, cell_mm = cell_graph(lumen)
    count, part = csgraph.connected_components(edges, directed=False)
    sizes = np.bincount(part)
    main = part == sizes.argmax()
    is_tree = (sizes >= TREE_SHARE * sizes.max())[part]
    if near_mm is not None:
        main = part == part[is_tree][np.linalg.norm(centres[is_tree] - near_mm, axis=1).argmin()]
    notes, wall_mm = list(lumen.notes), lumen.wall_mm
    sample = wall_mm[np.random.default_rng(0).integers(len(wall_mm), size=WALL_SAMPLES)]
    if count > 1:
        sample = sample[main[KDTree(centres).query(sample)[1]]]
        centres, edges = centres[main], edges[main][:, main]
        advice = " --entry chooses the piece." if (is_tree & ~main).any() else ""
        notes.append(f"Cut: {counted(count - 1, 'disconnected piece')}, {1 - main.mean():.1%} of the volume.{advice}")
    wall = KDTree(wall_mm, leafsize=32, balanced_tree=False, compact_nodes=False)
    cells = np.column_stack([centres, np.maximum(wall.query(centres, eps=ROUGH_SHARE)[0], cell_mm / 10)])
    curves = [_centred(rows, wall, cell_mm) for rows in _paths(path, cells, edges, cell_mm)]
    if sum(arc_lengths(rows)[-1] for rows in curves) < LEAST_RADII_LONG * cells[:, 3].max() or not len(sample):
        raise UserError(f"{path} is not a vessel: it is a lump, hardly longer than it is wide")
    curves = [np.add(rows, (0, 0, 0, lumen.roughness_mm)) for rows in _with_loops_closed(curves, wall, cell_mm)]
    gaps_mm, radii_mm = _wall_gaps(curves, sample)
    fitting = np.mean(gaps_mm < FITTING_RADII * radii_mm + 2 * lumen.roughness_mm)
    if fitting < LEAST_FITTING or np.median(np.concatenate([_flatness(rows, wall) for rows in curves])) > FLATTEST:
        raise UserError(
            f"{path} is not a vessel: it is a sheet or a lump, not round tubes. It must be the lumen alone, with no "
            "organ, and no wall of its own thickness"
        )
    median, most = np.percentile(gaps_mm, [50, 95])
    notes.append(
        f"Wall: ours lies {median:.2f} mm from yours at the median, within {most:.2f} mm over 95% of it, "
        f"and {gaps_mm.max():.1f} mm at most."
    )
    return Anatomy([Branch("", rows) for rows in curves], lumen.frame, notes=notes)


def _wall_gaps(curves: list[np.ndarray], points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's distance from the wall of the curves' tubes, and the radius of the tube there."""
    rows = np.vstack(curves)
    gaps, radii = [], []
    for points in np.array_split(points_mm, len(rows) // 1000 + 1):
        outside = cdist(points, rows[:, :3]) - rows[:, 3]
        gaps.append(np.abs(outside.min(axis=1)))
        radii.append(rows[outside.argmin(axis=1), 3])
    return np.concatenate(gaps), np.concatenate(radii)


def _paths(path: Path, cells: np.ndarray, edges: csr_array, cell_mm: float) -> list[np.ndarray]:
    """Rows of cells, each from a cell of an earlier path to a vessel's end."""
    points, radii = cells[:, :3], cells[:, 3]
    root, costs = int(radii.argmax()), edges.copy()
    costs.data /= radii[costs.indices] ** CENTRING_POWER
    parents = csgraph.dijkstra(costs, indices=root, return_predecessors=True)[1]
    # Farthest along these same paths, so that in a loop the first tip is where they meet.
    steps = csgraph.reconstruct_path(edges, parents)
    farthest_first = np.argsort(-csgraph.dijkstra(steps, indices=root))
    nearby, is_passed, on_path = KDTree(points, balanced_tree=False), np.zeros(len(cells), bool), {root}
    paths, tubes, tried = [], cells[[root]], 0
    for tip in farthest_first.tolist():
        if is_passed[tip]:
            continue
        if (tried := tried + 1) > MAX_PATHS:
            raise UserError(f"{path} is not a vessel, or has over {MAX_PATHS} ends: smooth it, or crop it")
        nodes = [tip]
        while nodes[-1] not in on_path:
            nodes.append(int(parents[nodes[-1]]))
        rows = cells[nodes]
        for row in _thinned(rows[~is_passed[nodes]], 0.5):
            is_passed[nearby.query_ball_point(row[:3], PASSED_RADII * row[3] + PASSED_CELLS * cell_mm)] = True
        end = _end_of_tube(rows, cell_mm)
        if _is_vessel(rows[end:], tubes, nearby, cell_mm):
            on_path.update(nodes[end:])
            paths.append(rows[end:][::-1])
            tubes = np.vstack([tubes, rows[end:]])
    return paths


def _end_of_tube(rows: np.ndarray, cell_mm: float) -> int:
    """A path starts in a corner of the wall. This is the row at which it has reached the axis."""
    radii, arc = rows[:, 3], arc_lengths(rows)
    end = int(np.flatnonzero(np.linalg.norm(rows[:, :3] - rows[0, :3], axis=1) <= CORNER_RADII * radii)[-1])
    least_step_mm = max(np.median(radii), 2 * cell_mm)
    while end < len(rows) - 1:
        later = min(int(np.searchsorted(arc, arc[end] + max(radii[end], least_step_mm))), len(rows) - 1)
        if radii[later] - radii[end] < WEDGE_SLOPE * (arc[later] - arc[end]):
            break
        end += 1
    return end


def _is_vessel(rows: np.ndarray, tubes: np.ndarray, cells: KDTree, cell_mm: float) -> bool:
    """Whether a path, from its end inward, lies well outside the earlier tubes, or carries one on at full width."""
    end, outside_mm = rows[0], (cdist(rows[:, :3], tubes[:, :3]) - tubes[:, 3]).min(axis=1)
    if (outside_mm > PRONG_RADII * np.maximum(rows[:, 3], cell_mm)).any():  # one that closes a loop ends near a tube
        return True
    gaps = np.linalg.norm(tubes[:, :3] - end[:3], axis=1)
    nearest = np.argmin(gaps - tubes[:, 3])
    gap, radius = gaps[nearest] - BUMP_CELLS * cell_mm, tubes[nearest, 3]
    widest = tubes[gaps < NEAR_RADII * tubes[:, 3], 3].max(initial=radius)
    if end[3] > ONWARD_SHARE * max(widest, rows[:, 3].max()) and gap > ONWARD_SHARE * radius:
        return True
    width = min(2 * widest, PRONG_RADII * end[3])
    fork = int(np.argmax(outside_mm < 0))
    is_open = cells.query(np.linspace(end[:3], tubes[nearest, :3], 10))[0].max() < cell_mm  # no wall lies between
    is_prong = is_open and gap < width and arc_lengths(rows)[fork] < 2 * width
    return not is_prong and gap - radius > BUMP_RADII * max(end[3], radius / 2)


def _thinned(rows: np.ndarray, radii: float) -> np.ndarray:
    """The first row, and then one for each so many radii along."""
    along = np.cumsum(np.diff(arc_lengths(rows), prepend=0) / rows[:, 3])
    return rows[np.unique(along // radii, return_index=True)[1]]


def _centred(rows: np.ndarray, wall: KDTree, cell_mm: float) -> np.ndarray:
    """Smooths a path, and moves each point across it to where the wall is farthest. The first stays, as the joint."""
    arc = arc_lengths(rows)
    steps = np.concatenate([[0], np.cumsum(np.diff(arc) / np.maximum(rows[1:, 3] / 4, cell_mm))])
    points = _smoothed(rows_at(rows[:, :3], steps, np.linspace(0, steps[-1], int(steps[-1]) + 2)))
    moves = np.pad(_across(points, 6), ((0, 0), (1, 0), (0, 0)))  # the first is to stay
    for step in CENTRING_STEPS:
        tries = points[:, None] + step * cell_mm * moves
        points = tries[np.arange(len(points)), wall.query(tries)[0].argmax(axis=1)]
    centred = _smoothed(np.column_stack([points, wall.query(points)[0]]))
    centred[0, :3] = rows[0, :3]
    return centred


def _across(points: np.ndarray, count: int) -> np.ndarray:
    """At each point, so many unit vectors around the path."""
    angles = np.arange(count) * 2 * np.pi / count
    normals = np.linalg.svd(np.gradient(points, axis=0)[:, None])[2][:, 1:]
    return np.column_stack([np.cos(angles), np.sin(angles)]) @ normals


def _smoothed(rows: np.ndarray) -> np.ndarray:
    """The ends stay where they are."""
    padded = np.pad(rows, ((4, 4), (0, 0)), "reflect", reflect_type="odd")
    return gaussian_filter1d(padded, 1.0, axis=0)[4:-4]


def _with_loops_closed(curves: list[np.ndarray], wall: KDTree, cell_mm: float) -> list[np.ndarray]:
    """Two paths that went round a loop stop short of each other, with open lumen between them."""
    rows = np.vstack(curves)
    curve_of = np.repeat(np.arange(len(curves)), [len(curve) for curve in curves])
    closed = []
    for index, curve in enumerate(curves):
        end, heading = curve[-1], curve[-1, :3] - curve[max(len(curve) - 5, 0), :3]
        ways = rows[:, :3] - end[:3]
        gaps = np.linalg.norm(ways, axis=1)
        reach_mm = MEETING_RADII * end[3] + 2 * PASSED_CELLS * cell_mm
        is_ahead = (curve_of != index) & (ways @ heading > 0) & (gaps < reach_mm + rows[:, 3])
        if is_ahead.any() and arc_lengths(curve)[-1] > LEAST_RADII_LONG * curve[:, 3].max():
            other = rows[is_ahead][gaps[is_ahead].argmin()]
            bridge = np.linspace(end, other, 20)[1:]
            if wall.query(bridge[:, :3])[0].min() > OPEN_SHARE * min(end[3], other[3]):
                curve = np.vstack([curve, bridge])
        closed.append(curve)
    return closed


def _flatness(rows: np.ndarray, wall: KDTree) -> np.ndarray:
    """The most room beside each row, as a share of its radius: near 0 in a round tube, and 1 in a sheet."""
    beside = rows[:, None, :3] + _across(rows[:, :3], 8) * rows[:, None, 3:] * BESIDE_RADII
    return wall.query(beside)[0].max(axis=1) / rows[:, 3]
