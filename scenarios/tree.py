"""A vessel tree: centrelines with radii, and distances along them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cathgym.errors import UserError

NODE_SPACING_MM = 2.5
MAX_LENGTH_MM = 50_000.0  # all branches together; a whole brain has about a fifth of it


def arc_lengths(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points[:, :3], axis=0), axis=1))])


def rows_at(rows: np.ndarray, arc: np.ndarray, at: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(at, arc, column) for column in rows.T])


@dataclass(frozen=True, eq=False)
class Branch:
    """One vessel, as rows of x, y, z and radius in mm. It starts inside its parent."""

    name: str
    rows_mm: np.ndarray
    parent: str | None = None

    def __post_init__(self) -> None:
        rows = self.rows_mm
        if rows.ndim != 2 or rows.shape[1] != 4 or len(rows) < 2:
            raise UserError(f"branch {self.name!r} needs two or more rows of x, y, z and radius")
        if not np.isfinite(rows).all() or rows[:, 3].min() <= 0:
            raise UserError(f"branch {self.name!r} needs finite points and positive radii")
        if not np.ptp(rows[:, :3], axis=0).any():
            raise UserError(f"branch {self.name!r} has no length")


class VesselTree:
    """Branches resampled into one array of nodes. The devices enter at node 0, the start of the first branch."""

    def __init__(self, branches: Sequence[Branch]) -> None:
        self.branches = tuple(branches)
        arcs = [arc_lengths(branch.rows_mm) for branch in branches]
        total = sum(arc[-1] for arc in arcs)
        if not 0 < total <= MAX_LENGTH_MM:
            raise UserError(f"the vessels total {total:.0f} mm; a tree has up to {MAX_LENGTH_MM:.0f} mm")
        counts = [int(np.ceil(arc[-1] / NODE_SPACING_MM)) + 1 for arc in arcs]
        self.nodes_mm = np.empty((sum(counts), 4))  # x, y, z, radius
        self.along_mm = np.empty(sum(counts))  # from the start of the node's branch
        self.depth_mm = np.empty(sum(counts))  # from the entry
        self.parents = np.arange(sum(counts)) - 1
        self.branch_of = np.repeat(np.arange(len(counts)), counts)
        self.spans: dict[str, slice] = {}
        start = 0
        for branch, arc, count in zip(branches, arcs, counts, strict=True):
            span = slice(start, start + count)
            self.along_mm[span] = self.depth_mm[span] = np.linspace(0, arc[-1], count)
            self.nodes_mm[span] = rows_at(branch.rows_mm, arc, self.along_mm[span])
            if branch.name in self.spans:
                raise UserError(f"two branches are named {branch.name!r}")
            if start:
                self._attach(branch, span)
            elif branch.parent is not None:
                raise UserError(f"the first branch, {branch.name!r}, holds the entry and can have no parent")
            self.spans[branch.name] = span
            start += count

    def __deepcopy__(self, memo: dict[int, object]) -> "VesselTree":
        return self  # a tree never changes, and what the engines derive from it is kept by its identity

    def _attach(self, branch: Branch, span: slice) -> None:
        if branch.parent not in self.spans:
            raise UserError(f"branch {branch.name!r} needs a parent listed before it, not {branch.parent!r}")
        parent = self.spans[branch.parent]
        gaps = np.linalg.norm(self.nodes_mm[parent, :3] - branch.rows_mm[0, :3], axis=1)
        joint = parent.start + int(gaps.argmin())
        if gaps.min() > np.hypot(self.nodes_mm[joint, 3], NODE_SPACING_MM / 2):
            raise UserError(
                f"the tree is disconnected: branch {branch.name!r} starts {gaps.min():.1f} mm from the "
                f"centreline of {branch.parent!r}, outside it"
            )
        self.parents[span.start] = joint
        self.depth_mm[span] += self.depth_mm[joint] + gaps.min()

    @property
    def entry_mm(self) -> np.ndarray:
        return self.nodes_mm[0, :3]

    @property
    def entry_direction(self) -> np.ndarray:
        step = self.nodes_mm[1, :3] - self.nodes_mm[0, :3]
        return step / np.linalg.norm(step)

    def route(self, node: int) -> np.ndarray:
        """The nodes from the entry to `node`."""
        pieces = []
        while node >= 0:
            start = self.spans[self.branches[self.branch_of[node]].name].start
            pieces.append(np.arange(start, node + 1))
            node = self.parents[start]
        return np.concatenate(pieces[::-1])

    def beyond(self, node: int) -> "VesselTree":
        """All that is reached through `node`, which becomes the entry."""
        root = self.branches[self.branch_of[node]]
        arc, from_mm = arc_lengths(root.rows_mm), self.along_mm[node]
        kept = {root.name: Branch(root.name, np.vstack([self.nodes_mm[node], root.rows_mm[arc > from_mm + 1e-6]]))}
        for branch in self.branches:
            if branch.parent in kept and self.parents[self.spans[branch.name].start] > node:
                kept[branch.name] = branch
        return VesselTree(list(kept.values()))

    def distances_to(self, node: int) -> np.ndarray:
        """Every node's distance from `node` along the vessels, in mm."""
        fork = np.full(len(self.parents), -1.0)  # the depth at which a node's route leaves that of `node`
        route = self.route(node)
        fork[route] = self.depth_mm[route]
        for span in self.spans.values():
            fork[span.start] = max(fork[span.start], fork[self.parents[span.start]] if span.start else 0)
            fork[span] = np.maximum.accumulate(fork[span])
        return self.depth_mm + self.depth_mm[node] - 2 * fork
