"""The direction from which the forks on the way to the targets are seen most open."""

import numpy as np
from scipy.spatial.distance import cdist

from cathgym.scenarios.tree import VesselTree

DIRECTIONS = 400  # over half a sphere, about 7° apart
FORK_RADII, FORK_MM = 3.0, 10.0  # both ways are compared for the longer of these past a fork
STRETCH_NODES = 10  # over which foreshortening is judged
OVERLAP_WEIGHT = 2.0  # of keeping other vessels from lying over the routes
APART_MM = 5.0  # beyond their two widths; nearer nodes are of one vessel, or of a fork
SAMPLED_NODES = 300
FLAT_MM = 1e-6


def choose_view(tree: VesselTree, routes: list[np.ndarray], from_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """The centre of the routes from the depth `from_mm` on; and the picture's x, its y and depth, as rows."""
    nodes = np.unique(np.concatenate(routes))
    nodes = nodes[tree.depth_mm[nodes] >= from_mm]
    points = tree.nodes_mm[nodes, :3]
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    if np.ptp(tree.nodes_mm[:, 2]) < FLAT_MM:
        return np.array([*centre[:2], tree.nodes_mm[0, 2]]), np.eye(3)
    principal = np.linalg.eigh(np.cov(points.T))[1].T
    directions = _half_sphere() @ principal[::-1]  # the first is the flattest side, whatever the file's axes
    lengths = _unshortened(tree, nodes, directions)
    score = lengths.mean(axis=0) + lengths.min(axis=0)
    if openings := [_opening(*ways, directions) for ways in _forks(tree, nodes)]:
        score += np.mean(openings, axis=0) + np.min(openings, axis=0)
    score -= OVERLAP_WEIGHT * _hidden_share(tree.nodes_mm[nodes], tree.nodes_mm, directions)
    depth = directions[score.argmax()]
    down = points[0] - tree.nodes_mm[[route[-1] for route in routes], :3].mean(axis=0)
    down -= down @ depth * depth
    down = down / np.linalg.norm(down) if np.linalg.norm(down) > FLAT_MM else np.linalg.svd(depth[None])[2][1]
    axes = np.array([np.cross(down, depth), down, depth])
    if (points[0] - centre) @ axes[0] < 0:  # turn, never mirror
        axes *= [[-1], [1], [-1]]
    return centre, axes


def _half_sphere() -> np.ndarray:
    """Evenly spread directions, on a Fibonacci spiral from the z axis."""
    steps = np.arange(DIRECTIONS)
    height, angle = 1 - steps / DIRECTIONS, steps * np.pi * (3 - np.sqrt(5))
    ring = np.sqrt(1 - height**2)
    return np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])


def _seen_mm(vectors: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The length of each vector as seen along each direction, which is the last axis."""
    return np.sqrt(np.maximum((vectors**2).sum(axis=-1, keepdims=True) - (vectors @ directions.T) ** 2, 0))


def _unshortened(tree: VesselTree, nodes: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """For the stretch before each node, the share of its length that each direction shows."""
    before = nodes
    for _ in range(STRETCH_NODES):
        before = np.maximum(tree.parents[before], 0)
    chords = (tree.nodes_mm[nodes, :3] - tree.nodes_mm[before, :3])[nodes > 0]
    return _seen_mm(chords, directions) / (np.linalg.norm(chords, axis=1, keepdims=True) + FLAT_MM)


def _hidden_share(routes: np.ndarray, others: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """For each direction, the share of the routes' nodes that a vessel at another depth covers."""
    routes, others = (rows[:: len(rows) // SAMPLED_NODES + 1] for rows in (routes, others))
    hidden = np.zeros(len(directions))
    for row in routes:
        offsets, reach_mm = others[:, :3] - row[:3], others[:, 3] + row[3]
        apart = np.linalg.norm(offsets, axis=1) > 2 * reach_mm + APART_MM
        hidden += (_seen_mm(offsets[apart], directions) < reach_mm[apart, None]).any(axis=0)
    return hidden / len(routes)


def _forks(tree: VesselTree, nodes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each turn that a route takes, the first points of the branch and its parent's points around the fork."""
    forks = []
    for index in np.unique(tree.branch_of[nodes[tree.branch_of[nodes] > 0]]):
        branch = np.flatnonzero(tree.branch_of == index)
        joint = tree.parents[branch[0]]
        reach_mm = max(FORK_RADII * tree.nodes_mm[joint, 3], FORK_MM)
        parent = np.flatnonzero(tree.branch_of == tree.branch_of[joint])
        parent = parent[np.abs(tree.along_mm[parent] - tree.along_mm[joint]) <= 2 * reach_mm]
        forks.append((tree.nodes_mm[branch[tree.along_mm[branch] <= reach_mm], :3], tree.nodes_mm[parent, :3]))
    return forks


def _opening(branch: np.ndarray, parent: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The share of the true gap between a branch and its parent that each direction shows."""
    seen_mm = _seen_mm(branch[:, None] - parent, directions).min(axis=1).sum(axis=0)
    return seen_mm / (cdist(branch, parent).min(axis=1).sum() + FLAT_MM)
