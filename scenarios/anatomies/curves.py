"""Smooth vessels from a few control points."""

from collections.abc import Sequence

import numpy as np

from cathgym.scenarios.tree import Branch, arc_lengths


def smooth_branch(name: str, parent: str | None, controls: Sequence[Sequence[float]] | np.ndarray) -> Branch:
    """A cubic Hermite curve through rows of x, y, z and radius.

    scipy's spline rounds differently in the last digit, which is enough to change where a seeded episode ends.
    """
    rows = np.asarray(controls, float)
    arc = arc_lengths(rows)
    slopes = np.gradient(rows, arc, axis=0)
    at = np.linspace(0, arc[-1], int(arc[-1] / 2) + 2)
    i = np.minimum(np.searchsorted(arc, at, "right"), len(arc) - 1) - 1
    span = (arc[i + 1] - arc[i])[:, None]
    t = (at - arc[i])[:, None] / span
    ends = rows[i] + (rows[i + 1] - rows[i]) * t * t * (3 - 2 * t)
    return Branch(name, ends + span * t * (1 - t) * (slopes[i] * (1 - t) - slopes[i + 1] * t), parent)
