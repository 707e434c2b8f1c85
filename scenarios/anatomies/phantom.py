"""The flat bench phantom: an arch, three branches, and a fork in each."""

from functools import cache

import numpy as np

from cathgym.scenarios.anatomies.curves import smooth_branch
from cathgym.scenarios.scenario import Scenario, Target, View
from cathgym.scenarios.tree import VesselTree

# name, parent, then x, y and radius in mm; y points down.
# fmt: off
VESSELS = [
    ("aorta", None, [(50, 96, 10), (50, 70, 10), (50, 42, 10.5), (40, 10, 11), (8, -6, 12), (-25, 6, 12.5),
                     (-40, 36, 13), (-38, 66, 13)]),
    ("left subclavian", "aorta", [(30, 1, 6.5), (36, -20, 5), (44, -42, 4.5), (62, -57, 4), (88, -58, 3.8)]),
    ("left vertebral", "left subclavian", [(41, -36, 3.5), (42, -60, 3), (44, -90, 2.8)]),
    ("left carotid", "aorta", [(10, -6, 6.5), (5, -26, 4.8), (4, -50, 4.2), (11, -70, 3.4), (16, -90, 3.2)]),
    ("left external carotid", "left carotid", [(4, -48, 3.6), (-6, -68, 3), (-13, -88, 2.8)]),
    ("brachiocephalic", "aorta", [(-12, -2, 7.5), (-25, -22, 6), (-37, -42, 5), (-42, -64, 4), (-42, -90, 3.6)]),
    ("right subclavian", "brachiocephalic", [(-33, -35, 4.8), (-56, -47, 4.2), (-88, -44, 3.8)]),
]
# fmt: on
TARGETS = [
    ("left subclavian", 58, 92),
    ("left vertebral", 22, 48),
    ("left carotid", 30, 80),
    ("left external carotid", 20, 38),
    ("brachiocephalic", 36, 88),
    ("right subclavian", 22, 52),
]


@cache
def flat_phantom() -> Scenario:
    branches = [smooth_branch(name, parent, np.insert(rows, 2, 0, axis=1)) for name, parent, rows in VESSELS]
    targets = tuple(Target(branch=name, from_mm=a, to_mm=b) for name, a, b in TARGETS)
    return Scenario("phantom", VesselTree(branches), targets, view=View(box_mm=(-100, -100, 100, 100)))
