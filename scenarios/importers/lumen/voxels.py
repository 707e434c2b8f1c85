"""The inside of the vessels as a list of voxels, and as a coarser graph of cells."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.sparse import coo_array, csr_array

from cathgym.scenarios.importers.anatomy import OWN_FRAME

MAX_CELLS = 350_000  # time and memory grow with it; more resolves narrower gaps between vessels
HALF_NEIGHBOURHOOD = [step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]


@dataclass(frozen=True, eq=False)
class Lumen:
    voxels: np.ndarray  # (N, 3) indices
    origin_mm: np.ndarray  # the centre of voxel 0, 0, 0
    steps_mm: np.ndarray  # rows: the move for one step of each index
    wall_mm: np.ndarray  # (M, 3) points, evenly spread
    roughness_mm: float = 0.0  # how far a stepped wall's nearest corners lie inside the true wall
    frame: str = OWN_FRAME
    notes: list[str] = field(default_factory=list)


def cell_graph(lumen: Lumen) -> tuple[np.ndarray, csr_array, float]:
    """Blocks of voxels: their centres, the distances between neighbours, and their size in mm.

    A block counts if it holds any voxel, so that no thin vessel is broken.
    """
    spacing_mm = np.linalg.norm(lumen.steps_mm, axis=1)
    block = np.ones(3, np.int32)
    while len(lumen.voxels) / block.prod() > MAX_CELLS:
        block[np.argmin(block * spacing_mm)] += 1
    indices = (lumen.voxels - lumen.voxels.min(axis=0)) // block + 1
    shape = indices.max(axis=0).astype(np.int64) + 2  # the margin keeps a step from wrapping round
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    keys, cell_of, counts = np.unique(indices @ strides, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(cell_of, axis) / counts for axis in lumen.voxels.T])
    centres = lumen.origin_mm + means @ lumen.steps_mm
    pairs = []
    for step in HALF_NEIGHBOURHOOD:
        wanted = keys + strides @ step
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        present = np.flatnonzero(keys[found] == wanted)
        pairs.append(np.array([present, found[present]], np.int32))  # older scipy takes no int64
    lengths = np.concatenate([np.linalg.norm(centres[a] - centres[b], axis=1) for a, b in pairs])
    edges = coo_array((lengths, tuple(np.hstack(pairs))), shape=(len(keys),) * 2).tocsr()
    return centres, (edges + edges.T).tocsr(), float(np.prod(block * spacing_mm) ** (1 / 3))
