"""The rod's compiled core: walls, the composite beam, and one quasi-static step.

These kernels call each other, so they share a file: numba's cache misses edits to a callee elsewhere.

The rod is a polyline whose nodes keep their distance from the foremost tip; only the segment at the entry
changes length. Each Gauss-Newton step is solved for node positions with a banded Cholesky factor, bordered by
the two twist angles, and then applied to the unit tangents, so the length is exact.

Units are mm, N and rad. Pairs are ordered guidewire, catheter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from cathgym.physics.arrays import VECTOR, Walls, record_type

NODE = record_type(
    position=VECTOR,
    tangent=VECTOR,  # leads to the next node
    anchor=VECTOR,  # where this piece of the outer device's surface was before the substep; friction pulls toward it
    arc=float,  # from the entry
    normal_force=float,
    tension=float,  # in the segment to the next node
    owner=int,  # the wall segment that holds the node
)
STATE = record_type(
    inserted=(float, 2),
    turned=(float, 2),  # at the drive
    twist=(float, 2),  # at the bent tip
    count=int,  # of the nodes in use
    wall_force=float,
    tip_force=float,
)
SETTINGS = record_type(
    spacing=float,
    tolerance=float,
    iterations=int,
    drive_force=float,
    max_penetration=float,
    tip_load=VECTOR,
    friction=float,
    entry_direction=VECTOR,
    entry_side=VECTOR,  # where a bend points at a rotation of 0
)
# The joint at a node: its stiffness in N mm/rad, each device's rest moment in N mm, and the outer radius.
BEAM = record_type(stiffness=float, rest_moment=(float, 2), radius=float)
JOINT = record_type(
    moment=VECTOR,
    axis=VECTOR,  # of the bend, scaled by its sine
    torque=float,
    tension=float,  # what would balance the outside forces on the rod beyond
    stretch=float,  # the stiffness that holds the segment's length
)
# `at` is how far the contact lies from the node before, as a share of the segment.
CONTACT = record_type(normal=VECTOR, gap=float, at=float)
WALL, RIDGE = 0, 1  # a node's two contacts: its own with the wall, and its segment's with a ridge between vessels
TWIST = record_type(torque=float, stiffness=float, shaft_stiffness=float)

Record = Any  # one element of an array with named fields


class Rod(NamedTuple):
    nodes: np.ndarray  # of NODE, from the entry
    state: Record  # a STATE


class Model(NamedTuple):
    """What stays the same through an episode."""

    walls: Walls
    devices: np.ndarray  # of DEVICE
    settings: Record  # a SETTINGS


class System(NamedTuple):
    """One Gauss-Newton step's equations, with three rows a node."""

    band: np.ndarray  # band[r, c] holds the matrix entry (r, r - c)
    sides: np.ndarray  # columns FORCE, then COUPLING + k for device k's twist. The solved move replaces FORCE
    twist: np.ndarray  # of TWIST, one for each device


BANDS = 6  # below the diagonal; blocks two nodes apart are diagonal, so six do
DIAGONAL = 0
FORCE, COUPLING = 0, 1

GRADING_MM = 90.0  # node spacing doubles this far behind the tip
FINE_MM = 20.0  # behind the tip, where the spacing starts to grow
COARSEST = 3.0  # times the spacing at the tip
GRIP_MM = 50.0  # from the drive to the entry; this length twists too
TORSION = 0.77  # GJ / EI of a round rod
TRACK_MM, BLEND_MM = 40.0, 24.0  # the shaft follows its track up to here behind the tip, and less so over the blend
CONTACT_N_MM, SOFT_MM = 12.0, 0.18
HARD_FACTOR = 12  # how much stiffer a wall is beyond SOFT_MM
CLEAR_MM = 1.5  # a node this far from its own vessel's wall need not try the others
FRICTION_GAP_MM = 0.5  # a node that was pressed to the wall still rubs at this gap
RIDGE_BISECTIONS, RIDGE_MARGIN = 6, 0.02  # a ridge within this share of a node is left to the node
STICK_MM = 0.04  # slip below this counts as sticking
DRAG_N_MM = 2e-4  # conditions the solve without moving its fixed point
STRETCH_OVER_BEND, STRETCH_OVER_WALL = 1e3, 3e4  # a segment is this much stiffer than whatever else acts on it
SUBSTEP_MM, SUBSTEP_RAD, MAX_MOVE_MM = 2.4, 0.45, 2.5
MAX_TWIST_RAD, MAX_CORRELATION = 0.5, 0.9  # bound the twist steps where a tip is about to whip
OVERSHOOT_MM = 0.15
EXTRA_ITERATIONS, SHRINK = 30, 0.85  # for a rod that is still in the wall, with ever smaller moves
ROUGH_TOLERANCE, ROUGH_ITERATIONS = 4, 0.5  # factors for the substeps that are not seen
RETREAT_ALLOWANCE = 0.25  # more penetration, since a jammed rod must still be free to back out
JAM_FACTOR = 1.5  # times the drive's force

Vector = tuple[float, float, float]
# No fastmath: with it, freshly compiled and cached code round differently, and one seed gives two episodes.
kernel = njit(cache=True, error_model="numpy")
inlined = njit(error_model="numpy", inline="always")
small = njit(error_model="numpy")


@small
def _get(field: np.ndarray) -> Vector:
    return field[0], field[1], field[2]


@small
def _put(field: np.ndarray, v: Vector) -> None:
    field[0], field[1], field[2] = v


@small
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@small
def _plus(a: Vector, k: float, b: Vector) -> Vector:
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]


@small
def _times(k: float, a: Vector) -> Vector:
    return k * a[0], k * a[1], k * a[2]


@small
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@small
def _unit(a: Vector) -> Vector:
    return _times(1 / math.sqrt(_dot(a, a) + 1e-24), a)


@small
def _across(a: Vector, t: Vector) -> Vector:
    return _plus(a, -_dot(a, t), t)


@inlined
def _depth_in_branch(segments: np.ndarray, j: int, p: Vector) -> tuple[int, float, Vector]:
    """Walk from segment `j` to the one nearest `p`: that segment, the depth inside it, the inward normal."""
    way = 0
    while True:
        segment = segments[j]
        axis, offset = _get(segment.axis), _plus(p, -1.0, _get(segment.start))
        along = _dot(offset, axis)
        if along < 0 and way <= 0 and j > segment.first:
            j, way = j - 1, -1
        elif along > segment.length and way >= 0 and j < segment.last:
            j, way = j + 1, 1
        else:
            break
    clamped = min(max(along, 0.0), segment.length)
    out = _plus(offset, -clamped, axis)
    distance = math.sqrt(_dot(out, out)) + 1e-12
    normal = _plus(_times(-1 / distance, out), segment.taper if clamped == along else 0.0, axis)
    return j, segment.radius + segment.taper * clamped - distance, normal


@inlined
def _depth(walls: Walls, owner: int, p: Vector, enough: float) -> tuple[int, float, Vector]:
    """Depth in the lumen. Only branches that overlap the owner's are tried, so nothing hops a wall."""
    home, depth, normal = _depth_in_branch(walls.segments, owner, p)
    owner = home
    if depth < enough:
        for k in range(walls.starts[home], walls.starts[home + 1]):
            other, other_depth, other_normal = _depth_in_branch(walls.segments, walls.neighbours[k], p)
            if other_depth > depth:
                owner, depth, normal = other, other_depth, other_normal
    return owner, depth, normal


@kernel
def depths_along(walls: Walls, path: np.ndarray) -> np.ndarray:
    """How far inside the lumen each point of a path from the entry is."""
    depths, owner = np.empty(len(path)), 0
    for i in range(len(path)):
        owner, depths[i], _ = _depth(walls, owner, _get(path[i]), np.inf)
    return depths


@kernel
def composite_beam(devices: np.ndarray, inserted: np.ndarray, arc: np.ndarray) -> np.ndarray:
    """A BEAM for each node.

    Overlapping devices add their stiffness and their rest moments, which weights the rest shape by stiffness.
    """
    n = len(arc)
    beam = np.zeros(n, BEAM)
    for i in range(n):
        joint = beam[i]
        low, high = (arc[max(i - 1, 0)] + arc[i]) / 2, (arc[i] + arc[min(i + 1, n - 1)]) / 2
        for k in range(2):
            device = devices[k]
            near, far = inserted[k] - high, inserted[k] - low  # behind this device's tip
            if far <= 0:
                continue
            ramp = ((near + far) / 2 - device.soft) / device.transition
            stiffness = device.tip_ei if ramp <= 0 else device.shaft_ei
            if 0 < ramp < 1:
                stiffness = device.tip_ei * (device.shaft_ei / device.tip_ei) ** ramp
            covered = (far - max(near, 0.0)) / (high - low)
            bent = max(min(far, device.bend_to) - max(near, device.bend_from), 0.0)
            joint.stiffness += stiffness * covered / (high - low)
            joint.rest_moment[k] = stiffness * device.curvature * bent / (high - low)
            joint.radius = max(joint.radius, joint.radius + covered * (device.radius - joint.radius))
    return beam


@kernel
def source_arc(arc: float, length: float, advance: float) -> float:
    """Where to look in the last shape for a first guess: the shaft follows its track, the tip keeps its bend."""
    return arc - advance * min(max((TRACK_MM - (length - arc)) / BLEND_MM, 0.0), 1.0)


@small
def _length(nodes: np.ndarray, i: int) -> float:
    """Of the segment from node i to the next."""
    return nodes[i + 1].arc - nodes[i].arc


@small
def _locate(nodes: np.ndarray, j: int, arc: float) -> tuple[int, float]:
    """The segment that holds an arc length, searched from `j`, and the share of the way along it."""
    while j < len(nodes) - 2 and nodes[j + 1].arc < arc:
        j += 1
    while j > 0 and nodes[j].arc > arc:
        j -= 1
    return j, (arc - nodes[j].arc) / _length(nodes, j)


@small
def _integrate(nodes: np.ndarray) -> None:
    """Positions from tangents."""
    for i in range(len(nodes) - 1):
        _put(nodes[i + 1].position, _plus(_get(nodes[i].position), _length(nodes, i), _get(nodes[i].tangent)))


@small
def _space_nodes(nodes: np.ndarray, length: float, spacing: float) -> int:
    """Set each node's arc, finely at the tip and coarsely on the shaft. Returns how many nodes that takes."""
    last, behind = 0, 0.0
    while True:
        nodes[last].arc = length - behind
        last += 1
        step = spacing * min(1 + max(behind - FINE_MM, 0.0) / GRADING_MM, COARSEST)
        if length - behind < 1.5 * step:  # the entry's segment takes the rest
            break
        behind += step
    nodes[last].arc = 0.0
    for i in range((last + 1) // 2):  # they were laid from the tip
        nodes[i].arc, nodes[last - i].arc = nodes[last - i].arc, nodes[i].arc
    return last + 1


@kernel
def _feed(before: Rod, rod: Rod, spacing: float) -> None:
    """Lay nodes for the new insertion along the old shape."""
    old, was, now = before.nodes, before.state, rod.state
    length = max(now.inserted[0], now.inserted[1])
    advance = length - old[-1].arc
    now.count = _space_nodes(rod.nodes, length, spacing)
    nodes = rod.nodes[: now.count]
    j = 0
    for i in range(len(nodes)):
        node = nodes[i]
        j, t = _locate(old, j, source_arc(node.arc, length, advance))
        t = min(max(t, 0.0), 1.0)
        node.owner = old[j + (t > 0.5)].owner
        node.normal_force = (1 - t) * old[j].normal_force + t * old[j + 1].normal_force
        node.tension = old[j].tension
        outer = 1 if node.arc <= now.inserted[1] else 0
        j, t = _locate(old, j, node.arc - (now.inserted[outer] - was.inserted[outer]))
        _put(node.anchor, _plus(_get(old[j].position), t * _length(old, j), _get(old[j].tangent)))
        if i < len(nodes) - 1:
            j, t = _locate(old, j, source_arc((node.arc + nodes[i + 1].arc) / 2, length, advance))
            other = min(j + 1, len(old) - 2) if t > 0.5 else max(j - 1, 0)
            own, next_to = _length(old, j), _length(old, other)
            share = min(abs(t - 0.5) * 2 * own / (own + next_to), 1.0)
            tangent = _plus(_times(1 - share, _get(old[j].tangent)), share, _get(old[other].tangent))
            _put(node.tangent, _unit(tangent))
    _integrate(nodes)


@small
def _add_block(band: np.ndarray, i: int, j: int, iso: float, k: float, v: Vector) -> None:
    """Add iso I + k v v' to the block of nodes i >= j."""
    r, c = 3 * i, 3 * (i - j)
    x, y, z = v
    xy, xz, yz = k * x * y, k * x * z, k * y * z
    band[r, c] += iso + k * x * x
    band[r + 1, c] += iso + k * y * y
    band[r + 2, c] += iso + k * z * z
    band[r + 1, c + 1] += xy
    band[r + 2, c + 1] += yz
    band[r + 2, c + 2] += xz
    if c:
        band[r, c - 1] += xy
        band[r + 1, c - 1] += yz
        band[r, c - 2] += xz


@small
def _add_diagonal(band: np.ndarray, i: int, j: int, iso: float) -> None:
    """Add iso I to the block of nodes i >= j."""
    for axis in range(3):
        band[3 * i + axis, 3 * (i - j)] += iso


@kernel
def _factor(band: np.ndarray, rows: int) -> None:
    """Banded Cholesky in place, with inverse pivots. Node 0, in the first three rows, is fixed."""
    for r in range(3, rows):
        if r < 3 + BANDS:
            for c in range(r - 2, BANDS + 1):
                band[r, c] = 0.0
            for c in range(r - 3, 0, -1):
                total = band[r, c]
                for k in range(c + 1, r - 2):
                    total -= band[r, k] * band[r - c, k - c]
                band[r, c] = total * band[r - c, DIAGONAL]
        else:  # constant bounds let the compiler unroll
            for c in range(BANDS, 0, -1):
                total = band[r, c]
                for k in range(BANDS, c, -1):
                    total -= band[r, k] * band[r - c, k - c]
                band[r, c] = total * band[r - c, DIAGONAL]
        pivot = band[r, DIAGONAL]
        for k in range(BANDS, 0, -1):
            pivot -= band[r, k] * band[r, k]
        band[r, DIAGONAL] = 1 / math.sqrt(max(pivot, 1e-9))


@small
def _row(sides: np.ndarray, r: int) -> Vector:
    return sides[r, FORCE], sides[r, COUPLING], sides[r, COUPLING + 1]


@kernel
def _solve(system: System, rows: int) -> tuple[float, float]:
    """Solve the bordered system for the nodes' moves. Returns the two twist steps."""
    band, sides, wire, catheter = system.band, system.sides, system.twist[0], system.twist[1]
    _factor(band, rows)
    sides[:3] = 0.0
    # Eliminating the nodes leaves [[a, b], [b, c]] @ twist steps = [p, q].
    a, b, c, p, q = wire.stiffness, 0.0, catheter.stiffness, wire.torque, catheter.torque
    for r in range(3, rows):
        row = _row(sides, r)
        for k in range(BANDS, 0, -1):
            row = _plus(row, -band[r, k], _row(sides, max(r - k, 0)))
        force, u, v = _times(band[r, DIAGONAL], row)
        sides[r, FORCE], sides[r, COUPLING], sides[r, COUPLING + 1] = force, u, v
        a, b, c, p, q = a - u * u, b - u * v, c - v * v, p - force * u, q - force * v
    a, c = max(a, wire.shaft_stiffness), max(c, catheter.shaft_stiffness)
    b = min(max(b, -MAX_CORRELATION * math.sqrt(a * c)), MAX_CORRELATION * math.sqrt(a * c))
    wire_step = min(max((c * p - b * q) / (a * c - b * b), -MAX_TWIST_RAD), MAX_TWIST_RAD)
    catheter_step = min(max((a * q - b * p) / (a * c - b * b), -MAX_TWIST_RAD), MAX_TWIST_RAD)
    for r in range(rows - 1, 2, -1):
        force, u, v = _row(sides, r)
        total = force - wire_step * u - catheter_step * v
        for k in range(BANDS, 0, -1):
            total -= band[r + k, k] * sides[r + k, FORCE]
        sides[r, FORCE] = total * band[r, DIAGONAL]
    return wire_step, catheter_step


@small
def _push(sides: np.ndarray, node: int, column: int, k: float, v: Vector) -> None:
    for axis in range(3):
        sides[3 * node + axis, column] += k * v[axis]


@small
def _of_node(sides: np.ndarray, node: int) -> Vector:
    """The force on a node, or after `_solve` its move."""
    return sides[3 * node, FORCE], sides[3 * node + 1, FORCE], sides[3 * node + 2, FORCE]


@small
def _wall(gap: float) -> tuple[float, float]:
    """A wall's force and stiffness. It is soft at first, which converges quickly, and then hard."""
    if gap < -SOFT_MM:
        return CONTACT_N_MM * (SOFT_MM - HARD_FACTOR * (gap + SOFT_MM)), HARD_FACTOR * CONTACT_N_MM
    return (-CONTACT_N_MM * gap, CONTACT_N_MM) if gap < 0 else (0.0, 0.0)


@small
def _find_ridge(walls: Walls, nodes: np.ndarray, i: int, last_owner: int, radius: float, ridge: Record) -> None:
    """Fill in `ridge` if the segment that ends at node i cuts into the ridge between its ends' vessels."""
    end, owner = _get(nodes[i].position), nodes[i].owner
    tangent, length = _get(nodes[i - 1].tangent), _length(nodes, i - 1)
    low, high = 0.0, 1.0
    for _ in range(RIDGE_BISECTIONS):  # the ridge is where the two depths are equal
        at = (low + high) / 2
        p = _plus(end, (at - 1) * length, tangent)
        _, before, normal_before = _depth_in_branch(walls.segments, last_owner, p)
        _, after, normal_after = _depth_in_branch(walls.segments, owner, p)
        low, high = (at, high) if before > after else (low, at)
    if radius > max(before, after) and RIDGE_MARGIN < at < 1 - RIDGE_MARGIN:
        gap = _depth(walls, owner, p, radius)[1] - radius  # a third vessel may have removed the ridge
        if gap < 0:
            a, b = abs(_dot(normal_before, tangent)) + 1e-3, abs(_dot(normal_after, tangent)) + 1e-3
            _put(ridge.normal, _unit(_across(_plus(_times(b, normal_before), a, normal_after), tangent)))
            ridge.gap, ridge.at = gap, at


@kernel
def _touch(model: Model, nodes: np.ndarray, beam: np.ndarray, system: System, contacts: np.ndarray) -> float:
    """Add wall contact and Coulomb friction, and fill in `contacts`. Returns the deepest penetration."""
    walls, segments, band, sides = model.walls, model.walls.segments, system.band, system.sides
    deepest, last_gap, last_owner = 0.0, 0.0, 0
    for i in range(1, len(nodes)):
        node, wall, ridge = nodes[i], contacts[i, WALL], contacts[i, RIDGE]
        p, radius = _get(node.position), beam[i].radius
        owner, depth, normal = _depth(walls, node.owner, p, radius + CLEAR_MM)
        node.owner = owner
        gap = depth - radius
        force, stiffness = _wall(gap)
        _add_block(band, i, i, DRAG_N_MM, stiffness, normal)
        if gap < 0:
            _push(sides, i, FORCE, force, normal)
            # Sliding round a curved wall climbs it.
            around = _cross(normal, _get(segments[owner].axis))
            _add_block(band, i, i, 0.0, force / segments[owner].radius, around)
        _put(wall.normal, normal)
        wall.gap, wall.at, ridge.gap = gap, 1.0, 0.0
        if node.normal_force > 0 and gap < FRICTION_GAP_MM:
            normal = _unit(normal)
            slip = _across(_plus(p, -1.0, _get(node.anchor)), normal)
            hold = model.settings.friction * node.normal_force / max(math.sqrt(_dot(slip, slip)), STICK_MM)
            _push(sides, i, FORCE, -hold, slip)
            _add_block(band, i, i, hold, -hold, normal)
        # The ridge between two vessels could slip between nodes, so test between them too.
        if min(gap, last_gap) < _length(nodes, i - 1) / 2 and segments[owner].first != segments[last_owner].first:
            _find_ridge(walls, nodes, i, last_owner, radius, ridge)
        if ridge.gap < 0:
            force, stiffness = _wall(ridge.gap)
            normal, at = _get(ridge.normal), ridge.at
            for end, share in ((i - 1, 1 - at), (i, at)):
                _push(sides, end, FORCE, force * share, normal)
                _add_block(band, end, end, 0.0, stiffness * share * share, normal)
            _add_block(band, i, i - 1, 0.0, stiffness * at * (1 - at), normal)
        deepest = max(deepest, -gap, -ridge.gap)
        last_gap, last_owner = gap, owner
    return deepest


@kernel
def _bend(model: Model, rod: Rod, beam: np.ndarray, system: System, joints: np.ndarray) -> None:
    """Add stretching, bending and twisting, and fill in `joints`. The system holds the outside forces so far."""
    nodes, now, n = rod.nodes, rod.state, rod.state.count
    band, sides, twist = system
    for k in range(2):
        shaft = TORSION * model.devices[k].shaft_ei / (now.inserted[k] + GRIP_MM)  # from the drive to the bent tip
        twist[k].torque = shaft * (now.turned[k] - now.twist[k])
        twist[k].stiffness = twist[k].shaft_stiffness = shaft
    outside = (0.0, 0.0, 0.0)
    for i in range(n - 2, -1, -1):
        outside = _plus(outside, 1.0, _of_node(sides, i + 1))
        joints[i].tension = _dot(outside, _get(nodes[i].tangent))
    cosines = math.cos(now.twist[0]), math.cos(now.twist[1])
    sines = math.sin(now.twist[0]), math.sin(now.twist[1])
    # `back` and `ahead` are one over the lengths of the segments that meet at the joint.
    before, side, back = _get(model.settings.entry_direction), _get(model.settings.entry_side), 0.0
    for i in range(n - 1):
        joint, tangent, ahead = joints[i], _get(nodes[i].tangent), 1 / _length(nodes, i)
        turn, stiffness = _plus(tangent, -1.0, before), beam[i].stiffness
        chord2 = _dot(turn, turn)
        # The series of angle / sin(angle) keeps the moment linear in the angle, so that kinks cost.
        moment = _times(stiffness * (1 + chord2 / 6 + chord2 * chord2 / 25), turn)
        joint.torque = 0.0
        for k in range(2):
            rest = beam[i].rest_moment[k]
            if rest > 0:
                middle = _unit(_plus(tangent, 1.0, before))
                u = _unit(_across(side, middle))
                toward = _plus(_times(cosines[k], u), sines[k], _cross(middle, u))
                sideways = _cross(middle, toward)
                moment = _plus(moment, -rest * (1 + chord2 / 8), toward)
                torque = rest * _dot(turn, sideways)
                joint.torque += torque
                twist[k].torque += torque
                twist[k].stiffness += rest * max(rest / stiffness, _dot(turn, toward))
                _push(sides, i + 1, COUPLING + k, -rest * ahead, sideways)
                _push(sides, i, COUPLING + k, rest * (ahead + back), sideways)
                _push(sides, max(i - 1, 0), COUPLING + k, -rest * back, sideways)
        _put(joint.moment, moment)
        _put(joint.axis, _cross(before, tangent))
        # Carry the frame to the next segment without twisting it.
        side = _plus(side, -_dot(side, tangent) / max(2 - chord2 / 2, 1e-6), _plus(before, 1.0, tangent))
        stiffness *= 1 + chord2 / 2
        pull, both = max(nodes[i].tension, 0.0) * ahead, ahead + back
        stretch = joint.stretch = STRETCH_OVER_BEND * stiffness * ahead * ahead + STRETCH_OVER_WALL * CONTACT_N_MM
        _add_block(band, i + 1, i + 1, pull + stiffness * ahead * ahead, stretch, tangent)
        _add_block(band, i, i, pull + stiffness * both * both, stretch, tangent)
        _add_block(band, i + 1, i, -pull - stiffness * ahead * both, -stretch, tangent)
        if i:
            _add_diagonal(band, i - 1, i - 1, stiffness * back * back)
            _add_diagonal(band, i, i - 1, -stiffness * back * both)
            _add_diagonal(band, i + 1, i - 1, stiffness * back * ahead)
        before, back = tangent, ahead
    _put(joints[n - 1].moment, (0.0, 0.0, 0.0))
    _put(joints[n - 1].axis, (0.0, 0.0, 0.0))
    torque = 0.0
    for i in range(n - 2, -1, -1):
        joint, onward, tangent = joints[i], joints[i + 1], _get(nodes[i].tangent)
        slope = _plus(_get(joint.moment), -1.0, _get(onward.moment))
        slope = _plus(slope, torque / 2, _plus(_get(joint.axis), 1.0, _get(onward.axis)))
        force = _plus(_times(1 / _length(nodes, i), _across(slope, tangent)), joint.tension, tangent)
        _push(sides, i + 1, FORCE, -1.0, force)
        _push(sides, i, FORCE, 1.0, force)
        torque += joint.torque


@small
def _balance(contacts: np.ndarray, sides: np.ndarray, pressed: np.ndarray) -> None:
    """Contact forces after the solved move. Penetration alone overstates a contact that has just closed."""
    pressed[:] = 0.0
    for i in range(1, len(pressed)):
        for kind in (WALL, RIDGE):
            contact = contacts[i, kind]
            if contact.gap < 0:
                at = contact.at
                move = _plus(_times(at, _of_node(sides, i)), 1 - at, _of_node(sides, i - 1))
                force, stiffness = _wall(contact.gap)
                force -= stiffness * _dot(_get(contact.normal), move)
                pressed[i] += at * force
                pressed[i - 1] += (1 - at) * force


@small
def _keep_forces(nodes: np.ndarray, now: Record, pressed: np.ndarray) -> None:
    """A contact spreads over neighbouring nodes. One that is about to open pulls, which its neighbours repay."""
    now.wall_force = now.tip_force = max(pressed[-1] + min(pressed[-2], 0.0), 0.0)
    for i in range(1, len(nodes)):
        patch = pressed[max(i - 2, 0) : i + 3].sum()
        now.wall_force = max(now.wall_force, min(patch, pressed[i]))
        nodes[i].normal_force = max(pressed[i], 0.0)


@small
def _until_contact(contacts: np.ndarray, sides: np.ndarray, share: float) -> float:
    """The share of the solved move, up to `share`, that stops a little past the first new contact."""
    for i in range(1, len(contacts)):
        wall = contacts[i, WALL]
        closing = -_dot(_get(wall.normal), _of_node(sides, i))
        if wall.gap >= 0 and share * closing > wall.gap + OVERSHOOT_MM:
            share = (wall.gap + OVERSHOOT_MM) / closing
    return share


@small
def _move(nodes: np.ndarray, joints: np.ndarray, sides: np.ndarray, share: float) -> None:
    """Apply a share of the solved move, by turning the tangents."""
    for i in range(len(nodes) - 1):
        node, tangent = nodes[i], _get(nodes[i].tangent)
        change = _plus(_of_node(sides, i + 1), -1.0, _of_node(sides, i))
        node.tension = joints[i].tension + joints[i].stretch * _dot(change, tangent)
        _put(node.tangent, _unit(_plus(tangent, share / _length(nodes, i), change)))
    _integrate(nodes)


@kernel
def _settle(model: Model, rod: Rod, last: bool, retreating: bool) -> bool:
    """Iterate toward equilibrium. False if the rod could not be brought inside the walls."""
    settings, now, n = model.settings, rod.state, rod.state.count
    nodes, arc, inserted = rod.nodes[:n], np.empty(n), np.empty(2)
    inserted[0], inserted[1] = now.inserted[0], now.inserted[1]
    for i in range(n):
        arc[i] = nodes[i].arc
    beam = composite_beam(model.devices, inserted, arc)
    # Spare rows spare the back substitution a bounds test, and a spare column makes a row a cache line.
    band, sides = np.empty((3 * n + BANDS, BANDS + 2)), np.empty((3 * n + BANDS, 3))
    system = System(band, sides, np.empty(2, TWIST))
    joints, contacts, pressed = np.empty(n, JOINT), np.empty((n, 2), CONTACT), np.empty(n)
    # Only a step's last substep is seen, and it finishes what the others leave.
    tolerance = settings.tolerance * (1 if last else ROUGH_TOLERANCE)
    usual = int(settings.iterations * (1 if last else ROUGH_ITERATIONS))
    allowed = settings.max_penetration * (1 + RETREAT_ALLOWANCE * retreating)
    moved, limit = np.inf, MAX_MOVE_MM
    for iteration in range(usual + EXTRA_ITERATIONS):
        band[:], sides[:] = 0.0, 0.0
        deepest = _touch(model, nodes, beam, system, contacts)
        overdue = iteration >= usual
        if deepest < allowed and (moved < tolerance or overdue):
            _keep_forces(nodes, now, pressed)
            return True
        if overdue and not retreating and -nodes[0].tension > JAM_FACTOR * settings.drive_force:
            return False  # it is held in the wall by force, not by a lack of iterations
        _push(sides, n - 1, FORCE, 1.0, _get(settings.tip_load))
        _bend(model, rod, beam, system, joints)
        twist_steps = _solve(system, 3 * n)
        _balance(contacts, sides, pressed)
        moved = 1e-12
        for r in range(3, 3 * n):
            moved = max(moved, abs(sides[r, FORCE]))
        if overdue:
            limit *= SHRINK  # contacts that open and close in turn need smaller steps
        share = _until_contact(contacts, sides, min(1.0, limit / moved))
        for k in range(2):
            now.twist[k] += share * twist_steps[k]
        _move(nodes, joints, sides, share)
    return False


@kernel
def advance_rod(
    walls: Walls,
    devices: np.ndarray,
    settings: np.ndarray,
    nodes: np.ndarray,
    state: np.ndarray,
    advance: np.ndarray,
    rotate: np.ndarray,
) -> None:
    """One control step, in substeps. A substep that jams is tried again with no push: the drive slips.

    `settings` and `state` are arrays of one record each.
    """
    model, rod, now = Model(walls, devices, settings[0]), Rod(nodes, state[0]), state[0]
    size = max(abs(advance[0]) / SUBSTEP_MM, abs(advance[1]) / SUBSTEP_MM)
    substeps = int(max(size, abs(rotate[0]) / SUBSTEP_RAD, abs(rotate[1]) / SUBSTEP_RAD)) + 1
    saved = state.copy()
    for substep in range(substeps):
        saved[0] = now
        before = Rod(nodes[: now.count].copy(), saved[0])
        length, overloaded = before.nodes[-1].arc, -nodes[0].tension > model.settings.drive_force
        for slipping in range(int(overloaded), 2):
            for k in range(2):
                longest = min(devices[k].longest, length) if slipping else devices[k].longest
                now.inserted[k] = min(max(now.inserted[k] + advance[k] / substeps, devices[k].shortest), longest)
                now.turned[k] += rotate[k] / substeps
                now.twist[k] += rotate[k] / substeps
            _feed(before, rod, model.settings.spacing)
            retreating = max(now.inserted[0], now.inserted[1]) < length
            if _settle(model, rod, substep == substeps - 1, retreating):
                break
            for i in range(len(before.nodes)):
                nodes[i] = before.nodes[i]
            state[0] = before.state
        else:
            return
