"""A graph of curves as a tree that grows from one end: loops cut, and parents chosen by calibre."""

import math
from collections import Counter

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from cathgym.scenarios.importers.anatomy import is_unnamed, place
from cathgym.scenarios.importers.graph import CurveGraph
from cathgym.scenarios.tree import Branch

LOOK_RADII = 2.0  # how far past a fork calibre and heading are judged; at the fork itself all ways are alike
END_CALIBRE = 0.7  # of the last radius, so that a stub inside a wide vessel is not taken for it
STRAIGHT_BONUS = 0.25  # on the calibre of a way that runs straight on; one that turns back loses as much
TAPERED_SHARE, TAPER_NODES = 0.7, 10  # an entry is trimmed while narrower than this share of its first nodes' widest


class RootedGraph:
    """Each node's parent and children as seen from `root`. `cuts` holds the last node of each vessel cut from a loop.

    The first vessel runs to the node `toward`, if one is given, however narrow the way.
    """

    def __init__(self, graph: CurveGraph, root: int, toward: int | None = None) -> None:
        self.graph, self.root = graph, root
        self.parents, self.cuts = _cut_loops(graph, root)
        self._trunk = set() if toward is None else set(self.way_to(toward))
        self.children: list[list[int]] = [[] for _ in self.parents]
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                self.children[parent].append(node)
        order = [root]
        for node in order:
            order += self.children[node]
        # Rows averaged over the way ahead of each node, and over the way behind it.
        rows = graph.rows
        self._ahead, self._behind = rows * (1, 1, 1, END_CALIBRE), rows.copy()
        for node in order[1:]:
            self._behind[node] = self._blend(node, self.parents[node], self._behind)
        for node in reversed(order):
            if self.children[node]:
                self._ahead[node] = self._blend(node, self.widest(self.children[node]), self._ahead)

    def _blend(self, node: int, other: int, averages: np.ndarray) -> np.ndarray:
        row = self.graph.rows[node]
        kept = math.exp(-math.dist(row[:3], self.graph.rows[other, :3]) / (LOOK_RADII * row[3]))
        return (1 - kept) * row + kept * averages[other]

    def widest(self, siblings: list[int]) -> int:
        """The child in which their parent's vessel goes on."""
        if len(siblings) == 1:
            return siblings[0]
        if on_trunk := self._trunk.intersection(siblings):
            return on_trunk.pop()
        fork = self.parents[siblings[0]]
        point = self.graph.rows[fork, :3]
        heading, ways = point - self._behind[fork, :3], self._ahead[siblings, :3] - point
        straightness = ways @ heading / (np.linalg.norm(ways, axis=1) * np.linalg.norm(heading) + 1e-9)
        return siblings[int(np.argmax(self._ahead[siblings, 3] * (1 + STRAIGHT_BONUS * straightness)))]

    def way_to(self, node: int) -> list[int]:
        nodes = [node]
        while nodes[-1] != self.root:
            nodes.append(self.parents[nodes[-1]])
        return nodes[::-1]

    def main_vessel(self) -> list[int]:
        """The nodes from the root along the widest way, whatever the curves are named."""
        nodes = [self.root]
        while onward := self.children[nodes[-1]]:
            nodes.append(self.widest(onward))
        return nodes

    def branches(self) -> tuple[list[Branch], list[str]]:
        """Parents before their children, and a note for each loop that was cut."""
        rows = self.graph.rows
        vessels: list[tuple[list[int], int | None]] = []  # nodes, and the parent's index
        pending: list[tuple[int, int | None]] = [(self._past_taper(), None)]
        names = []
        for first, parent in pending:
            nodes = self._follow(first, is_trunk=parent is None)
            own = set(nodes)
            pending += [(child, len(vessels)) for node in nodes for child in self.children[node] if child not in own]
            names.append(self._name(nodes))
            vessels.append((nodes, None) if parent is None else self._attached(nodes, parent, vessels))
        names = _distinct(names)
        branches = []
        for name, (nodes, parent) in zip(names, vessels, strict=True):
            own_rows = rows[nodes]
            if parent is not None:
                own_rows[0, 3] = own_rows[1, 3]  # it starts on its parent's centreline, but with its own radius
            branches.append(Branch(name, own_rows, None if parent is None else names[parent]))
        ending_at = {nodes[-1]: name for name, (nodes, _) in zip(names, vessels, strict=True)}
        notes = [
            "Cut: a loop, "
            + (f"at the end of {ending_at[node]!r}, " if node in ending_at else "")
            + f"at {place(rows[node])}."
            for node in self.cuts
        ]
        return branches, notes

    def _past_taper(self) -> int:
        """A traced radius falls toward a vessel's cut end, which is no narrowing."""
        nodes = self.graph.run_from(self.root)[:-1][:TAPER_NODES]
        radii = self.graph.rows[nodes, 3]
        return nodes[int(np.argmax(radii >= TAPERED_SHARE * radii.max()))]

    def _label(self, node: int) -> str:
        return self.graph.names[self.graph.curve_of[node]]

    def _follow(self, first: int, is_trunk: bool) -> list[int]:
        """A curve that a person named is a branch of its own. Any other runs on into the widest vessel."""
        nodes, name = [first], self._label(first)
        while onward := self.children[nodes[-1]]:
            choices = [n for n in onward if is_unnamed(self._label(n)) or (is_trunk and is_unnamed(name))]
            if not is_unnamed(name):
                choices = [n for n in onward if self._label(n) == name] or choices
            if not choices:
                break
            nodes.append(self.widest(choices))
            name = self._label(nodes[-1]) if is_unnamed(name) else name
        return nodes

    def _name(self, nodes: list[int]) -> str:
        """A person's name for any of it, or else that of the curve which holds most of its volume."""
        volumes: dict[str, float] = {}
        for node in nodes:
            volumes[self._label(node)] = volumes.get(self._label(node), 0.0) + self.graph.rows[node, 3] ** 2
        return max(volumes, key=lambda name: (not is_unnamed(name), volumes[name]))

    def _attached(
        self, nodes: list[int], parent: int, vessels: list[tuple[list[int], int | None]]
    ) -> tuple[list[int], int]:
        """Two branches whose centrelines part while still inside a wider vessel are both that vessel's."""
        rows, fork = self.graph.rows, self.parents[nodes[0]]
        stem, grandparent = vessels[parent]
        if grandparent is not None:
            wide = rows[vessels[grandparent][0]]
            if (cdist(rows[[fork], :3], wide[:, :3]) < wide[:, 3]).any():
                return [*stem[: stem.index(fork) + 1], *nodes], grandparent
        return [fork, *nodes], parent


def _cut_loops(graph: CurveGraph, root: int) -> tuple[list[int], list[int]]:
    """Each node is fed by the way of least resistance. Where two ways meet, that vessel is cut at its far end."""
    resistance = graph.edges.copy()
    resistance.data = resistance.data / graph.rows[resistance.indices, 3] ** 4
    parents = csgraph.dijkstra(resistance, indices=root, return_predecessors=True)[1]
    a, b = graph.edges.nonzero()
    meeting = (a < b) & (parents[a] != b) & (parents[b] != a)
    depth_mm, degrees, cuts = csgraph.dijkstra(graph.edges, indices=root), graph.degrees, []
    for pair in zip(a[meeting], b[meeting], strict=True):
        runs = [[node] for node in pair]
        for run in runs:
            while degrees[run[-1]] == 2:
                run.append(parents[run[-1]])
        near, far = sorted(runs, key=lambda run: depth_mm[run[-1]])
        last = near[0]
        for node in far[:-1]:
            parents[node], last = last, node
        cuts.append(int(last))
    return parents.tolist(), cuts


def _distinct(names: list[str]) -> list[str]:
    used: Counter[str] = Counter()
    distinct = []
    for number, name in enumerate(names, 1):
        name = name or f"curve {number}"
        used[name] += 1
        distinct.append(name + f" #{used[name]}" * (used[name] > 1))
    return distinct
