"""Loose curves joined into one graph, which may hold loops."""

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array
from scipy.spatial import KDTree

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import Anatomy, counted, place
from cathgym.scenarios.tree import MAX_LENGTH_MM, Branch, arc_lengths, rows_at

SPACING_MM = 1.0
GAP_MM = 3.0  # between two vessels' walls, that is still taken for a joint
REPEATS = 10  # a file may draw the tree this many times over, as lines that all start at the inlet do
JUMP_STEPS, JUMP_RADII = 15, 5  # a step this many usual steps long, and this many radii, was not traced
LOOP_RADII, LOOP_MM = 4, 8.0  # a way round that is shorter than their sum is only a crowded fork
STUB_RADII, STUB_MM = 0.4, 1.5  # an end that is shorter than either only overshoots its joint
SPECK_SHARE = 0.02  # of all the length


class CurveGraph:
    """Every curve's points as the nodes of one connected graph.

    `edges` holds lengths in mm. `notes` says what was left out. Of several trees, the one nearest `near_mm` is kept, or
    else the largest.
    """

    def __init__(self, anatomy: Anatomy, near_mm: np.ndarray | None = None) -> None:
        if (total := sum(arc_lengths(curve.rows_mm)[-1] for curve in anatomy.curves)) > REPEATS * MAX_LENGTH_MM:
            raise UserError(f"the curves total {total:.0f} mm; a tree has up to {MAX_LENGTH_MM:.0f} mm")
        curves, jumps = _split_at_jumps(anatomy.curves) if anatomy.is_traced else (anatomy.curves, [])
        curves = sorted(curves, key=lambda curve: -np.median(curve.rows_mm[:, 3]))  # the wider keeps what two share
        pieces = _unshared([_resampled(curve.rows_mm) for curve in curves])
        kept = [(curve.name, rows) for curve, rows in zip(curves, pieces, strict=True) if len(rows) > 1]
        self.names = [name for name, _ in kept]
        self.rows = np.vstack([rows for _, rows in kept])
        self.curve_of = np.repeat(np.arange(len(kept)), [len(rows) for _, rows in kept])
        self.notes: list[str] = []
        self._join()
        self._bridge(jumps)
        self._keep(self._main_piece(near_mm))
        self._keep(~self._stubs())

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.edges.indptr)

    def neighbours(self, node: int) -> list[int]:
        return self.edges.indices[self.edges.indptr[node] : self.edges.indptr[node + 1]].tolist()

    def run_from(self, end: int) -> list[int]:
        """The nodes from a free end up to and including the first fork, or the other end."""
        nodes = [end, self.neighbours(end)[0]]
        while len(beside := self.neighbours(nodes[-1])) == 2:
            nodes.append(beside[0] if beside[0] != nodes[-2] else beside[1])
        return nodes

    def _edges_of(self, pairs: np.ndarray | list[tuple[int, int]]) -> csr_array:
        a, b = np.array(pairs, np.int32).reshape(-1, 2).T  # older scipy takes no int64
        lengths = np.linalg.norm(self.rows[a, :3] - self.rows[b, :3], axis=1) + 1e-6
        one_way = coo_array((lengths, (a, b)), shape=(len(self.rows),) * 2).tocsr()
        return one_way.maximum(one_way.T).tocsr()

    def _join(self) -> None:
        """An end that lies on another centreline joins it. One that only touches a vessel does if it must."""
        points, curve_of, radii = self.rows[:, :3], self.curve_of, self.rows[:, 3]
        along = np.flatnonzero(curve_of[1:] == curve_of[:-1])
        breaks = np.flatnonzero(curve_of[1:] != curve_of[:-1])
        ends = np.concatenate([[0, len(points) - 1], breaks, breaks + 1])
        costs, firm = dict.fromkeys(zip(along, along + 1, strict=True), 1e-6), []
        nearby = KDTree(points).query_ball_point(points[ends], radii[ends] + radii.max() + GAP_MM)
        for end, found in zip(ends, nearby, strict=True):
            near = np.array(found)
            gaps = np.linalg.norm(points[near] - points[end], axis=1)
            touching = (curve_of[near] != curve_of[end]) & (gaps < radii[near] + radii[end] + GAP_MM)
            near, gaps = near[touching][np.argsort(gaps[touching])], np.sort(gaps[touching])
            for k in np.unique(curve_of[near], return_index=True)[1]:
                if gaps[k] <= _on_line_mm(radii[end]):
                    firm.append((end, near[k]))
                    costs[end, near[k]] = 1e-3 * (1 + gaps[k])
                else:
                    costs[end, near[k]] = 1 + gaps[k] / (radii[end] + radii[near[k]])
        a, b = np.array(list(costs), np.int32).T
        tree = csgraph.minimum_spanning_tree(coo_array((list(costs.values()), (a, b)), shape=(len(points),) * 2))
        self.edges = self._edges_of(np.column_stack(tree.nonzero()))
        for end, other in firm:
            if other not in self.neighbours(end):
                way_round = csgraph.dijkstra(self.edges, indices=end, limit=LOOP_RADII * radii[end] + LOOP_MM)[other]
                if np.isinf(way_round):
                    self.edges = self.edges + self._edges_of([(end, other)])

    def _bridge(self, jumps: list[np.ndarray]) -> None:
        """A jump stays only if it is the one link between two traced parts."""
        nearest = KDTree(self.rows[:, :3])
        for jump in jumps:
            gaps, (a, b) = nearest.query(jump[:, :3])
            part = csgraph.connected_components(self.edges, directed=False)[1]
            if (gaps < _on_line_mm(jump[:, 3]) + SPACING_MM).all() and part[a] != part[b]:
                self.edges = self.edges + self._edges_of([(a, b)])
            else:
                self.notes.append(
                    f"Cut: a straight line of {arc_lengths(jump)[-1]:.0f} mm from {place(jump[0])} to "
                    f"{place(jump[1])}, dropped as a false chord that follows no vessel."
                )

    def _main_piece(self, near_mm: np.ndarray | None) -> np.ndarray:
        """Specks and separate trees are left out. A lone vessel is more likely a branch with a gap in it."""
        count, part = csgraph.connected_components(self.edges, directed=False)
        points, sizes = self.rows[:, :3], np.bincount(part)
        if near_mm is None:
            main = part == np.bincount(part, self.rows[:, 3]).argmax()
            is_forked = np.bincount(part, self.degrees > 2) > 0
            lone = ~main & (~is_forked & (sizes > SPECK_SHARE * len(part)))[part]
            if lone.any():
                gaps = KDTree(points[main]).query(points[lone])[0]
                name = self.names[self.curve_of[lone][gaps.argmin()]]
                raise UserError(
                    f"the tree is disconnected: {repr(name) if name else 'a curve'} lies {gaps.min():.1f} mm from the "
                    f"rest, at {place(points[lone][gaps.argmin()])}; extend or remove it, or pick a piece with --entry"
                )
        else:
            main = part == part[np.linalg.norm(points - near_mm, axis=1).argmin()]
        if count > 1:
            self.notes.append(
                f"Cut: {counted(count - 1, 'disconnected piece')}, {1 - main.mean():.0%} of the length. "
                "--entry chooses the piece."
            )
        return main

    def _stubs(self) -> np.ndarray:
        is_stub = np.zeros(len(self.rows), bool)
        for end in np.flatnonzero(self.degrees == 1).tolist():
            *nodes, fork = run = self.run_from(end)
            is_short = arc_lengths(self.rows[run])[-1] < max(STUB_MM, STUB_RADII * self.rows[fork, 3])
            is_stub[nodes] = is_short and len(self.neighbours(fork)) > 2
        return is_stub

    def _keep(self, nodes: np.ndarray) -> None:
        self.rows, self.curve_of, self.edges = self.rows[nodes], self.curve_of[nodes], self.edges[nodes][:, nodes]


def _on_line_mm(radius_mm: np.ndarray) -> np.ndarray:
    """How near a centreline a point must be to lie on it."""
    return 0.6 + 0.1 * radius_mm


def _resampled(rows: np.ndarray) -> np.ndarray:
    arc = arc_lengths(rows)
    return rows_at(rows, arc, np.linspace(0, arc[-1], int(arc[-1] / SPACING_MM) + 2))


def _split_at_jumps(curves: list[Branch]) -> tuple[list[Branch], list[np.ndarray]]:
    """The traced pieces, and the two rows of each jump between them."""
    steps = [np.diff(arc_lengths(curve.rows_mm)) for curve in curves]
    every = np.concatenate(steps)
    usual_mm = np.median(every[every > 0])
    pieces, jumps = [], []
    for curve, step in zip(curves, steps, strict=True):
        rows = curve.rows_mm
        at = np.flatnonzero((step > JUMP_STEPS * usual_mm) & (step > JUMP_RADII * (rows[1:, 3] + rows[:-1, 3]) / 2))
        jumps += [rows[i : i + 2] for i in at]
        pieces += [Branch(curve.name, piece) for piece in np.split(rows, at + 1) if arc_lengths(piece)[-1] > 0]
    return pieces, jumps


def _unshared(pieces: list[np.ndarray]) -> list[np.ndarray]:
    """Cut from each curve's two ends whatever runs along an earlier curve."""
    rows = np.vstack(pieces)
    curve_of = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    # Only the earliest point in a cell can shadow others, which keeps the search linear.
    _, leaders = np.unique(np.round(rows[:, :3] / 0.5), axis=0, return_index=True)
    gaps, near = KDTree(rows[leaders, :3]).query(rows[:, :3], k=range(1, min(len(leaders), 16) + 1))
    shared = ((curve_of[leaders[near]] < curve_of[:, None]) & (gaps < _on_line_mm(rows[:, 3:]))).any(axis=1)
    kept = []
    for piece, covered in zip(pieces, np.split(shared, np.cumsum([len(p) for p in pieces])[:-1]), strict=True):
        own = np.flatnonzero(~covered)
        kept.append(piece[max(own[0] - 1, 0) : own[-1] + 2] if len(own) else piece[:0])
    return kept
