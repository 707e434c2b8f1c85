"""The inside of a triangle mesh, open or capped."""

import logging
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import counted
from cathgym.scenarios.importers.lumen.voxels import MAX_CELLS, Lumen

SURFACE_SUFFIXES = (".stl", ".obj", ".ply")
MAX_TRIANGLES = 4_000_000
STL_HEADER_BYTES, STL_TRIANGLE_BYTES = 84, 50
WALL_POINTS = 300_000
RAYS = 60_000  # crossings of the first, rough look, which measures the volume
VOXELS_ACROSS = 8  # in the mean radius; finer costs time and gains nothing
MAX_VOXELS = 7 * MAX_CELLS
THINNEST_SHARE = 1e-4  # of the span; a smaller mean radius means that the mesh encloses nothing
WELD_SHARE = 1e-6  # of the span: the grid on which two corners are one
SEAM_STEPS = 5  # of that grid, within which two corners that were rounded differently are one too
RAY_OFFSET = np.array([0.3183, 0.2718, 0.4142])  # in voxels, so that no ray meets an edge of a regular mesh
KEY_STRIDES = np.array([1 << 42, 1 << 21, 1])  # turn three indices into one number
BATCH = 2_000_000  # pairs of a ray and a triangle


def read_surface(path: Path, scale: float) -> Lumen:
    try:
        import trimesh
    except ImportError:
        raise UserError(f"reading {path.suffix} needs an extra: run pip install '.[anatomy]' in the clone") from None
    logging.getLogger("trimesh").setLevel(logging.CRITICAL)
    with path.open("rb") as file:
        count = int.from_bytes(file.read(STL_HEADER_BYTES)[-4:], "little")
    if path.stat().st_size == STL_HEADER_BYTES + count * STL_TRIANGLE_BYTES:  # a binary STL says it up front
        _check_count(path, count)
    try:
        mesh = trimesh.load_mesh(path, process=False, skip_materials=True)
        corners = np.asarray(mesh.vertices, float).reshape(-1, 3)[np.asarray(mesh.faces, int).ravel()]
    except Exception as error:  # each of its parsers fails in its own way
        raise UserError(f"{path} is not a readable {path.suffix[1:].upper()} surface: is it cut short?") from error
    return surface_lumen(path, corners * scale, np.arange(len(corners)).reshape(-1, 3))


def surface_lumen(path: Path, points: np.ndarray, triangles: np.ndarray) -> Lumen:
    _check_count(path, len(triangles))
    if not len(triangles):
        raise UserError(f"{path} holds no triangles: it is empty, cut short or not a surface")
    if not np.isfinite(points).all():
        raise UserError(f"{path} holds a point that is not a finite number")
    hollow = UserError(f"{path} is not a vessel: its surface encloses no volume")
    if not (span := np.ptp(points[triangles.ravel()], axis=0).max()):
        raise hollow
    points, triangles = _welded(points, triangles, WELD_SHARE * span)
    caps, openings, is_oriented = _caps(points, triangles)
    corners = np.concatenate([points[triangles], caps])
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2
    if not areas.any():
        raise hollow
    low, pitch = corners.min(axis=(0, 1)), max(np.sqrt(areas.sum() / RAYS), THINNEST_SHARE * span)
    volume = _runs((corners - low) / pitch + RAY_OFFSET, is_oriented)[1].sum() * pitch**3
    if (mean_radius := 2 * volume / areas.sum()) < THINNEST_SHARE * span:
        raise hollow
    pitch = max(mean_radius / VOXELS_ACROSS / (1 + span / mean_radius / 50), (volume / MAX_VOXELS) ** (1 / 3))
    starts, lengths = _runs((corners - low) / pitch + RAY_OFFSET, is_oriented)
    voxels = np.repeat(starts, lengths, axis=0)
    voxels[:, 2] += _counting(lengths)
    notes = [f"Guessed: flat caps on {counted(openings, 'opening')} of the surface."] * bool(openings)
    origin, (wall, normals) = low - RAY_OFFSET * pitch, _scattered(corners, areas)
    shell_of = _parts(triangles[:, :2].ravel(), triangles[:, 1:].ravel(), len(points))
    if np.ptp(shell_of[triangles]):
        wall = wall[~_is_buried((wall - origin) / pitch, normals, voxels)]
    return Lumen(voxels, origin, pitch * np.eye(3), wall, notes=notes)


def _is_buried(wall: np.ndarray, normals: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Where separate shells overlap or abut, a wall has lumen on both sides, and is no wall. All is in voxels."""
    inside = voxels @ KEY_STRIDES
    sides = [np.round(wall + side * normals).astype(np.int64) @ KEY_STRIDES for side in (-1, 1)]
    return np.logical_and(*np.isin(sides, inside))


def _check_count(path: Path, triangles: int) -> None:
    if triangles > MAX_TRIANGLES:
        raise UserError(f"{path} has {triangles:,} triangles, past the limit of {MAX_TRIANGLES:,}: decimate it")


def _welded(points: np.ndarray, triangles: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
    """STL repeats each corner for every triangle, and some files repeat whole triangles."""
    keys = np.round((points - points[triangles[0, 0]]) / within).astype(np.int64) @ KEY_STRIDES
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    seams = KDTree(points[first], balanced_tree=False).query_pairs(SEAM_STEPS * within, output_type="ndarray")
    corner_of = _parts(seams[:, 0], seams[:, 1], len(first))
    first = first[np.unique(corner_of, return_index=True)[1]]
    triangles = corner_of[same][triangles].astype(np.int64)
    triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    return points[first], triangles[np.unique(np.sort(triangles, axis=1), axis=0, return_index=True)[1]]


def _parts(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` points, the number of the group that the links from `a` to `b` put it in."""
    links = coo_array((np.ones(len(a)), (a.astype(np.int32), b.astype(np.int32))), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1]


def _caps(points: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, int, bool]:
    """A fan of triangles over each opening; how many openings; and whether all triangles face the same way."""
    a, b = triangles.ravel(), np.roll(triangles, -1, axis=1).ravel()
    _, edge_of, uses = np.unique(
        np.minimum(a, b) * len(points) + np.maximum(a, b), return_inverse=True, return_counts=True
    )
    is_oriented = not np.bincount(edge_of, np.sign(a - b))[uses > 1].any()
    a, b = (ends[uses[edge_of] == 1] for ends in (a, b))
    _, rim_of, sizes = np.unique(_parts(a, b, len(points))[a], return_inverse=True, return_counts=True)
    centres = np.column_stack([np.bincount(rim_of, axis) / sizes for axis in (points[a] + points[b]).T / 2])
    return np.stack([points[b], points[a], centres[rim_of]], axis=1), len(sizes), is_oriented


def _counting(counts: np.ndarray) -> np.ndarray:
    """0 to n - 1 for each n, end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _runs(corners: np.ndarray, is_oriented: bool) -> tuple[np.ndarray, np.ndarray]:
    """The first voxel and the length of each run along z that lies inside. `corners` is in voxels."""
    low = np.ceil(corners[:, :, :2].min(axis=1)).astype(int)
    sides = np.floor(corners[:, :, :2].max(axis=1)).astype(int) - low + 1
    counts = sides.prod(axis=1)
    batches = np.split(np.arange(len(counts)), np.flatnonzero(np.diff(np.cumsum(counts) // BATCH)) + 1)
    crossings = np.vstack([_crossings(corners[batch], low[batch], sides[batch]) for batch in batches])
    x, y, z, facing = crossings[np.lexsort(crossings.T[2::-1])].T
    _, ray_of, hits = np.unique(x * (y.max(initial=0) + 1) + y, return_inverse=True, return_counts=True)
    if not is_oriented:  # then a ray goes in and out by turns, and shells that overlap cannot be told
        facing = 1.0 - 2 * (_counting(hits) % 2)
    is_sound = (np.bincount(ray_of, facing) == 0)[ray_of]  # a ray through a flaw never comes out
    entering = np.flatnonzero(is_sound & (np.cumsum(facing * is_sound) != 0))
    starts = np.column_stack([x[entering], y[entering], np.ceil(z[entering])]).astype(np.int32)
    return starts, np.ceil(z[entering + 1]).astype(int) - starts[:, 2]


def _crossings(corners: np.ndarray, low: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Rows of x, y, z and facing, where rays along z meet the triangles. `low` and `sides` bound each one's rays."""
    counts = sides.prod(axis=1)
    owner = np.repeat(np.arange(len(counts)), counts)
    rays = low[owner] + np.column_stack(np.divmod(_counting(counts), sides[owner, 1]))
    x, y = (corners[owner, :, axis] - rays[:, [axis]] for axis in (0, 1))
    weights = x[:, [1, 2, 0]] * y[:, [2, 0, 1]] - x[:, [2, 0, 1]] * y[:, [1, 2, 0]]  # barycentric, times twice the area
    hit = (weights > 0).all(axis=1) | (weights < 0).all(axis=1)
    total = weights[hit].sum(axis=1)
    return np.column_stack([rays[hit], (weights[hit] * corners[owner[hit], :, 2]).sum(axis=1) / total, np.sign(total)])


def _scattered(corners: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points spread over the triangles by area, and the unit normal at each."""
    owner = np.searchsorted(np.cumsum(areas), (np.arange(WALL_POINTS) + 0.5) * areas.sum() / WALL_POINTS)
    weights = np.random.default_rng(0).dirichlet(np.ones(3), WALL_POINTS)
    a, b, c = corners[owner].transpose(1, 0, 2)
    return np.einsum("nc,ncx->nx", weights, corners[owner]), np.cross(b - a, c - a) / (2 * areas[owner, None])
