"""Loose curves joined into one tree that grows from an entry."""

from collections import Counter

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from cathgym.errors import UserError
from cathgym.scenarios.tree import MAX_LENGTH_MM, Branch, arc_lengths, rows_at

SPACING_MM = 1.0
GAP_MM = 3.0  # between two vessels' walls, that is still taken for a joint
REPEATS = 10  # a file may draw the tree this many times over, as lines that all start at the inlet do


class CurveGraph:
    """Every curve's points as the nodes of one unrooted tree."""

    def __init__(self, curves: list[Branch]) -> None:
        arcs = [arc_lengths(curve.rows_mm) for curve in curves]
        if (total := sum(arc[-1] for arc in arcs)) > REPEATS * MAX_LENGTH_MM:
            raise UserError(f"the curves total {total:.0f} mm; a tree has up to {MAX_LENGTH_MM:.0f} mm")
        order = np.argsort([-arc[-1] for arc in arcs], kind="stable")
        pieces = [
            rows_at(curves[i].rows_mm, arcs[i], np.linspace(0, arcs[i][-1], int(arcs[i][-1] / SPACING_MM) + 2))
            for i in order
        ]
        kept = [(curves[i].name, rows) for i, rows in zip(order, _unshared(pieces), strict=True) if len(rows) > 1]
        self.names = [name for name, _ in kept]
        self.rows = np.vstack([rows for _, rows in kept])
        self.curve_of = np.repeat(np.arange(len(kept)), [len(rows) for _, rows in kept])
        self.edges = self._span()

    def _span(self) -> coo_array:
        points, curve_of, radii = self.rows[:, :3], self.curve_of, self.rows[:, 3]
        along = np.flatnonzero(curve_of[1:] == curve_of[:-1])
        breaks = np.flatnonzero(curve_of[1:] != curve_of[:-1])
        ends = np.concatenate([[0, len(points) - 1], breaks, breaks + 1])
        links = {}
        for end, found in zip(
            ends, KDTree(points).query_ball_point(points[ends], 2 * radii.max() + GAP_MM), strict=True
        ):
            near = np.array(found)
            gaps = np.linalg.norm(points[near] - points[end], axis=1)
            touching = (curve_of[near] != curve_of[end]) & (gaps < radii[near] + radii[end] + GAP_MM)
            near, gaps = near[touching][np.argsort(gaps[touching])], np.sort(gaps[touching])
            for k in np.unique(curve_of[near], return_index=True)[1]:
                # A loop, such as the circle of Willis, is cut at its narrowest joint.
                links[end, near[k]] = (0.5 + gaps[k]) / (radii[end] * radii[near[k]])
        a, b = np.array([*zip(along, along + 1, strict=True), *links], np.int32).T  # older scipy takes no int64
        costs = np.concatenate([np.full(len(along), 1e-6), list(links.values())])
        tree = csgraph.minimum_spanning_tree(coo_array((costs, (a, b)), shape=(len(points),) * 2)).tocoo()
        count, part = csgraph.connected_components(tree, directed=False)
        if count > 1:
            main = part == np.bincount(part).argmax()
            gaps = KDTree(points[main]).query(points[~main])[0]
            raise UserError(
                f"the tree is disconnected: {self.names[curve_of[~main][gaps.argmin()]]!r} lies {gaps.min():.1f} mm "
                f"from the rest, which is in {count} pieces; extend or remove it"
            )
        a, b = np.concatenate([tree.row, tree.col]), np.concatenate([tree.col, tree.row])
        return coo_array((np.linalg.norm(points[a] - points[b], axis=1) + 1e-6, (a, b)), shape=tree.shape)

    def choose_entry(self, near_mm: np.ndarray | None = None) -> int:
        """The free end nearest a point; or else the end with the longest, widest way to the tree's middle."""
        is_end = np.bincount(self.edges.row) == 1
        ends = np.flatnonzero(is_end)
        if near_mm is not None:
            return int(ends[np.linalg.norm(self.rows[ends, :3] - near_mm, axis=1).argmin()])
        order, parents = csgraph.breadth_first_order(self.edges, ends[self.rows[ends, 3].argmin()])
        ends_beyond = is_end.astype(int)
        for node in order[:0:-1]:
            ends_beyond[parents[node]] += ends_beyond[node]
        middle = order[ends_beyond[order] > len(ends) / 2][-1]
        weights = self.edges.copy()
        weights.data *= self.rows[weights.col, 3]
        return int(ends[csgraph.dijkstra(weights, indices=middle)[ends].argmax()])

    def branches(self, entry: int) -> list[Branch]:
        """At a fork a branch follows its own curve. One that has no name of its own runs on into the widest."""
        order, parents = csgraph.breadth_first_order(self.edges, entry)
        children: list[list[int]] = [[] for _ in parents]
        bulk = self.rows[:, 3] ** 2  # of everything beyond a node
        for node in order[:0:-1]:
            children[parents[node]].append(node)
            bulk[parents[node]] += bulk[node]
        branches, used = [], Counter[str]()
        pending: list[tuple[int, str | None]] = [(entry, None)]
        for first, parent in pending:
            name = self.names[self.curve_of[first]]
            used[name] += 1
            name += f" #{used[name]}" * (used[name] > 1)
            nodes = [first]
            while onward := children[nodes[-1]]:
                same = [n for n in onward if self.curve_of[n] == self.curve_of[nodes[-1]]]
                unnamed = [n for n in onward if is_unnamed(self.names[self.curve_of[n]])]
                choices = same if not is_unnamed(name) else [*same, *unnamed]
                follow = max(choices, key=lambda n: bulk[n] if parent is None else (n in same, bulk[n]), default=None)
                pending += [(n, name) for n in onward if n != follow and children[n]]
                if follow is None:
                    break
                nodes.append(follow)
            rows = self.rows[nodes]
            if parent is not None:
                rows = np.vstack([[*self.rows[parents[first], :3], rows[0, 3]], rows])
            branches.append(Branch(name, rows, parent))
        return branches


def is_unnamed(name: str) -> bool:
    return name.startswith("curve")


def _unshared(pieces: list[np.ndarray]) -> list[np.ndarray]:
    """Cut from each curve's two ends whatever runs along an earlier curve."""
    rows = np.vstack(pieces)
    curve_of = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    # Only the earliest point in a cell can shadow others, which keeps the search linear.
    _, leaders = np.unique(np.round(rows[:, :3] / 0.5), axis=0, return_index=True)
    gaps, near = KDTree(rows[leaders, :3]).query(rows[:, :3], k=range(1, min(len(leaders), 16) + 1))
    shared = ((curve_of[leaders[near]] < curve_of[:, None]) & (gaps < 0.6 + 0.1 * rows[:, 3:])).any(axis=1)
    kept = []
    for piece, covered in zip(pieces, np.split(shared, np.cumsum([len(p) for p in pieces])[:-1]), strict=True):
        own = np.flatnonzero(~covered)
        kept.append(piece[max(own[0] - 1, 0) : own[-1] + 2] if len(own) else piece[:0])
    return kept
