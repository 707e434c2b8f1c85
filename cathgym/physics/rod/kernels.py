"""The rod's compiled core: walls, the composite beam, and one quasi-static step.

These kernels call each other, so they share a file: numba's cache misses edits to a callee elsewhere.

The rod is a polyline. Nodes near the foremost tip travel with it. Those of the shaft keep their distance from the
entry while the devices slide through them, so a contact stays where it is, and a tight bend can have more nodes.
Each Gauss-Newton step is solved for node positions with a banded factorisation, bordered by the two twist angles,
and then applied to the unit tangents, so the length is exact.

Units are mm, N and rad. Pairs are ordered guidewire, catheter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from cathgym.physics.arrays import JOINT_RAD, VECTOR, Devices, Walls, record_type

NODE = record_type(
    position=VECTOR,
    tangent=VECTOR,  # leads to the next node
    anchor=VECTOR,  # where this piece of the outer device's surface was before the substep; friction pulls toward it
    arc=float,  # from the entry
    normal_force=float,  # of the wall on the node
    ridge_force=float,  # of a ridge between vessels on the segment that ends here
    moment=VECTOR,  # the elastic one; this and the next are kept only for damping
    last_moment=VECTOR,  # in the same piece of device, before the substep
    tension=float,  # in the segment to the next node
    owner=int,  # the wall segment that holds the node
)
STATE = record_type(
    inserted=(float, 2),
    turned=(float, 2),  # at the drive
    twist=(float, 2),  # at the bent tip
    last_wind_up=(float, 2),  # before the substep
    viscosity=float,  # the damping time over the substep's
    count=int,  # of the nodes in use
    wall_force=float,
    tip_force=float,
)
SETTINGS = record_type(
    spacing=float,  # of the nodes at the tip
    scale=float,  # that over TIP_SPACING_MM: a finer tip also takes shorter substeps
    coarsest=float,  # on the shaft
    tolerance=float,
    iterations=int,
    drive_force=float,
    grip=float,  # the length from the drive to the entry, which twists too
    torsion=float,  # GJ / EI
    damping=float,  # a time, in control steps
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
    devices: Devices
    settings: Record  # a SETTINGS


class System(NamedTuple):
    """One Gauss-Newton step's equations, with three rows a node."""

    band: np.ndarray  # band[r, c] holds the matrix entry (r, r - c)
    sides: np.ndarray  # columns FORCE, then COUPLING + k for device k's twist. The solved move replaces FORCE
    twist: np.ndarray  # of TWIST, one for each device


BANDS = 6  # below the diagonal; blocks two nodes apart are diagonal, so six do
DIAGONAL = 0
FORCE, COUPLING = 0, 1

TIP_SPACING_MM = 2.5  # at most
TIP_SEGMENTS = 14  # travel with the tip
GRADING_MM = (110.0, 220.0)  # behind the tip, beyond which the shaft may have half its coarsest spacing, and all
SHORTEST_MM = 0.01  # of any segment
FINEST = 0.7  # of the tip's spacing: the least on the shaft
TRACK_MM, BLEND_MM = 40.0, 24.0  # the shaft follows its track up to here behind the tip, and less so over the blend
CONTACT_N_MM, SOFT_SHARE = 12.0, 0.5  # a wall is this stiff for this share of the greatest penetration
HARD_FACTOR = 12  # how much stiffer a wall is beyond that
CLEAR_MM = 1.5  # a node this far from its own vessel's wall need not try the others
FRICTION_GAP_MM = 0.5  # a node that was pressed to the wall still rubs at this gap
RIDGE_BISECTIONS, RIDGE_MARGIN = 6, 0.02  # a ridge within this share of a node is left to the node
CHORD_SHARE = 0.7  # of a device's radius: how near a segment's middle may come to the inside of a bend
INNER_WALL_FACTOR = 3.0  # a segment this much finer than its vessel needs cannot cut it
SAME_MM, OPPOSED = 1e-3, -0.3  # two depths this near are one; a cosine below this sets two forces against each other
STICK_MM = 0.04  # slip below this counts as sticking
DRAG_N_MM = 2e-4  # conditions the solve without moving its fixed point
STRETCH_OVER_BEND, STRETCH_OVER_WALL = 1e3, 3e4  # a segment is this much stiffer than whatever else acts on it
SUBSTEP_MM, SUBSTEP_RAD, MAX_MOVE_MM = 2.4, 0.45, 2.5
SUBSTEP_SEGMENTS = 1.2  # of the tip's, at most
MAX_TWIST_RAD, MAX_CORRELATION = 0.5, 0.9  # bound the twist steps where a tip is about to whip
OVERSHOOT = 0.43  # of the greatest penetration
EXTRA_ITERATIONS, SHRINK = 30, 0.85  # for a rod that is still in the wall, with ever smaller moves
SURE_ITERATIONS, TIP_LEAP_N, WALL_LEAP_N = 12, 0.4, 1.5  # more iterations, for a force that rose so much in a step
ROUGH_TOLERANCE, ROUGH_ITERATIONS = 4, 0.5  # factors for the substeps that are not seen
RETREAT_ALLOWANCE = 0.25  # more penetration, since a jammed rod must still be free to back out
JAM_FACTOR = 1.5  # times the drive's force: a rod that is still in the wall under this push will not come out
SLIPS_OVER, AT_LIMIT = 1.1, 0.9  # times the drive's force: a push that is not made, and one that leaves no room
FIRM, BISECTIONS = 0.6, 7  # a refused advance is halved so often, in search of a push of this share of the drive's
TIGHT_PER_MM, PROBE_MM = 0.05, 0.1  # a gentler curve takes no force worth counting to enter; a move to measure it by
STEADY_AFTER = 4  # iterations, by which the contacts are mostly found
LEAST_RELAXATION, MOST_RELAXATION = 0.3, 1.6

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


@small
def _stretch_of(devices: Devices, k: int, near: float, far: float) -> tuple[float, float, float]:
    """Of device k between two lengths behind its tip: the sum of length over EI, the rest bend, and the radius."""
    compliance, bend, radius = 0.0, 0.0, 0.0
    for j in range(devices.each[k].first, devices.each[k].stop):
        section = devices.sections[j]
        low, high = max(near, section.near), min(far, section.far)
        if low < high:
            stiffness = section.stiffness
            if section.growth:
                stiffness *= math.exp(section.growth * ((low + high) / 2 - section.near))
            compliance += (high - low) / stiffness
            bend += (high - low) * section.curvature
            radius += (high - low) * section.radius
    return compliance, bend, radius / (far - near)


@kernel
def composite_beam(devices: Devices, inserted: np.ndarray, arc: np.ndarray) -> np.ndarray:
    """A BEAM for each node.

    Overlapping devices add their stiffness and their rest moments, which weights the rest shape by stiffness.
    """
    n = len(arc)
    beam = np.zeros(n, BEAM)
    for i in range(n):
        joint = beam[i]
        low, high = (arc[max(i - 1, 0)] + arc[i]) / 2, (arc[i] + arc[min(i + 1, n - 1)]) / 2
        for k in range(2):
            near, far = max(inserted[k] - high, 0.0), inserted[k] - low  # behind this device's tip
            if far <= 1e-9:
                continue
            compliance, bend, radius = _stretch_of(devices, k, near, far)
            stiffness, covered = (far - near) / compliance, (far - near) / (high - low)
            joint.stiffness += stiffness * covered / (high - low)
            joint.rest_moment[k] = stiffness * bend / (high - low)
            joint.radius = max(joint.radius, joint.radius + covered * (radius - joint.radius))
    return beam


@kernel
def source_arc(arc: float, length: float, advance: float, scale: float) -> float:
    """Where to look in the last shape for a first guess: the shaft follows its track, the tip keeps its bend."""
    return arc - advance * min(max((TRACK_MM - (length - arc) / scale) / BLEND_MM, 0.0), 1.0)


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
def _curvature(nodes: np.ndarray, i: int) -> float:
    """At node i, in each mm."""
    if i == 0 or i == len(nodes) - 1:
        return 0.0
    turn = _plus(_get(nodes[i].tangent), -1.0, _get(nodes[i - 1].tangent))
    return 2 * math.sqrt(_dot(turn, turn)) / (nodes[i + 1].arc - nodes[i - 1].arc)


@small
def _wanted_spacing(model: Model, now: Record, old: np.ndarray, j: int, arc: float) -> float:
    """For the shaft at `arc`, in the old segment j.

    It is finer near the foremost tip, in a tight vessel or a loop, and along each device's shaped end.
    """
    coarsest, behind = model.settings.coarsest, max(now.inserted[0], now.inserted[1]) - arc
    graded = coarsest / 4 if behind < GRADING_MM[0] else coarsest / 2 if behind < GRADING_MM[1] else coarsest
    segments = model.walls.segments
    wanted = min(graded, segments[old[j].owner].spacing, segments[old[j + 1].owner].spacing)
    wanted = min(wanted, JOINT_RAD / max(_curvature(old, j), _curvature(old, j + 1), 1e-9))
    for k in range(2):
        device = model.devices.each[k]
        if -coarsest / 2 < now.inserted[k] - arc < device.shaped + coarsest / 2:
            wanted = min(wanted, device.spacing)
    return wanted


@small
def _space_nodes(model: Model, old: np.ndarray, rod: Rod) -> int:
    """Set each node's arc. Returns how many nodes that takes.

    A shaft segment is the coarsest, halved as often as needed, and starts at a multiple of its own length. So
    refining one place moves no node elsewhere.
    """
    nodes, now, spacing = rod.nodes, rod.state, model.settings.spacing
    length = max(now.inserted[0], now.inserted[1])
    at_tip = min(TIP_SEGMENTS, int(length / spacing - 0.5))
    shaft_end = length - at_tip * spacing
    finest, most = model.settings.coarsest, 1
    while finest / 2 >= FINEST * spacing:
        finest, most = finest / 2, 2 * most
    count, j, done = 0, 0, 0  # `done`, `step` and `most` count in the finest segments
    while count == 0 or done * finest < shaft_end - spacing / 2:
        nodes[count].arc = done * finest
        step = most
        while step > 1:
            if done % step == 0:
                middle = (done + step / 2) * finest
                j, _ = _locate(old, j, middle)
                if step * finest <= _wanted_spacing(model, now, old, j, middle):
                    break
            step //= 2
        count, done = count + 1, done + step
    for i in range(at_tip + 1):
        nodes[count + i].arc = length - (at_tip - i) * spacing
    return count + at_tip + 1


@kernel
def _feed(model: Model, before: Rod, rod: Rod) -> None:
    """Lay nodes for the new insertion along the old shape."""
    old, was, now, scale = before.nodes, before.state, rod.state, model.settings.scale
    length = max(now.inserted[0], now.inserted[1])
    advance = length - old[-1].arc
    now.count = _space_nodes(model, old, rod)
    nodes = rod.nodes[: now.count]
    j = 0
    for i in range(len(nodes)):
        node = nodes[i]
        j, t = _locate(old, j, source_arc(node.arc, length, advance, scale))
        t = min(max(t, 0.0), 1.0)
        node.owner = old[j + (t > 0.5)].owner
        node.normal_force = (1 - t) * old[j].normal_force + t * old[j + 1].normal_force
        node.ridge_force = old[j + (t > 0.5)].ridge_force
        outer = 1 if node.arc <= now.inserted[1] else 0
        j, t = _locate(old, j, node.arc - (now.inserted[outer] - was.inserted[outer]))
        _put(node.anchor, _plus(_get(old[j].position), t * _length(old, j), _get(old[j].tangent)))
        if now.viscosity:
            t = min(max(t, 0.0), 1.0)
            _put(node.last_moment, _plus(_times(1 - t, _get(old[j].moment)), t, _get(old[j + 1].moment)))
        if i < len(nodes) - 1:
            j, t = _locate(old, j, source_arc((node.arc + nodes[i + 1].arc) / 2, length, advance, scale))
            other = min(j + 1, len(old) - 2) if t > 0.5 else max(j - 1, 0)
            own, next_to = _length(old, j), _length(old, other)
            share = min(abs(t - 0.5) * 2 * own / (own + next_to), 1.0)
            tangent = _plus(_times(1 - share, _get(old[j].tangent)), share, _get(old[other].tangent))
            _put(node.tangent, _unit(tangent))
            node.tension = old[j].tension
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


@inlined
def _factor_row(band: np.ndarray, r: int) -> None:
    """One row of a banded L D L' factor, in place, with one over D on the diagonal.

    It is written out for six bands, since the compiler then keeps the row in registers.
    """
    row, b1, b2, b3, b4, b5 = band[r], band[r - 1], band[r - 2], band[r - 3], band[r - 4], band[r - 5]
    u6 = row[6]
    u5 = row[5] - u6 * b5[1]
    u4 = row[4] - u6 * b4[2] - u5 * b4[1]
    u3 = row[3] - u6 * b3[3] - u5 * b3[2] - u4 * b3[1]
    u2 = row[2] - u6 * b2[4] - u5 * b2[3] - u4 * b2[2] - u3 * b2[1]
    u1 = row[1] - u6 * b1[5] - u5 * b1[4] - u4 * b1[3] - u3 * b1[2] - u2 * b1[1]
    l6, l5, l4 = u6 * band[r - 6, DIAGONAL], u5 * b5[DIAGONAL], u4 * b4[DIAGONAL]
    l3, l2, l1 = u3 * b3[DIAGONAL], u2 * b2[DIAGONAL], u1 * b1[DIAGONAL]
    row[1], row[2], row[3], row[4], row[5], row[6] = l1, l2, l3, l4, l5, l6
    row[DIAGONAL] = 1 / max(row[DIAGONAL] - u6 * l6 - u5 * l5 - u4 * l4 - u3 * l3 - u2 * l2 - u1 * l1, 1e-9)


@small
def _row(sides: np.ndarray, r: int) -> Vector:
    return sides[r, FORCE], sides[r, COUPLING], sides[r, COUPLING + 1]


@kernel
def _solve(system: System, rows: int) -> tuple[float, float]:
    """Solve the bordered system for the nodes' moves. Returns the two twist steps."""
    band, sides, wire, catheter = system.band, system.sides, system.twist[0], system.twist[1]
    band[:3], sides[:3] = 0.0, 0.0  # node 0 is fixed. Rows before it wrap round to the spare ones, also zero
    # Eliminating the nodes leaves [[a, b], [b, c]] @ twist steps = [p, q].
    a, b, c, p, q = wire.stiffness, 0.0, catheter.stiffness, wire.torque, catheter.torque
    for r in range(3, rows):
        _factor_row(band, r)
        row = _row(sides, r)
        for k in range(BANDS, 0, -1):
            row = _plus(row, -band[r, k], _row(sides, r - k))
        force, u, v = row
        u_over, v_over = band[r, DIAGONAL] * u, band[r, DIAGONAL] * v
        sides[r, FORCE], sides[r, COUPLING], sides[r, COUPLING + 1] = force, u, v
        a, b, c, p, q = a - u * u_over, b - u * v_over, c - v * v_over, p - force * u_over, q - force * v_over
    a, c = max(a, wire.shaft_stiffness), max(c, catheter.shaft_stiffness)
    b = min(max(b, -MAX_CORRELATION * math.sqrt(a * c)), MAX_CORRELATION * math.sqrt(a * c))
    wire_step = min(max((c * p - b * q) / (a * c - b * b), -MAX_TWIST_RAD), MAX_TWIST_RAD)
    catheter_step = min(max((a * q - b * p) / (a * c - b * b), -MAX_TWIST_RAD), MAX_TWIST_RAD)
    for r in range(rows - 1, 2, -1):
        force, u, v = _row(sides, r)
        total = (force - wire_step * u - catheter_step * v) * band[r, DIAGONAL]
        for k in range(BANDS, 0, -1):
            total -= band[r + k, k] * sides[r + k, FORCE]
        sides[r, FORCE] = total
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
def _wall(gap: float, settings: Record) -> tuple[float, float]:
    """A wall's force and stiffness. It is soft at first, which converges quickly, and then hard."""
    soft = SOFT_SHARE * settings.max_penetration
    if gap < -soft:
        return CONTACT_N_MM * (soft - HARD_FACTOR * (gap + soft)), HARD_FACTOR * CONTACT_N_MM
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
        _, depth, normal = _depth(walls, owner, p, radius)
        if depth < radius:
            if depth < max(before, after) + SAME_MM:  # or a third vessel has cut the ridge down to its own wall
                a, b = abs(_dot(normal_before, tangent)) + 1e-3, abs(_dot(normal_after, tangent)) + 1e-3
                normal = _plus(_times(b, normal_before), a, normal_after)
            _put(ridge.normal, _unit(_across(normal, tangent)))
            ridge.gap, ridge.at = depth - radius, at


@small
def _find_inner_wall(walls: Walls, nodes: np.ndarray, i: int, radius: float, end_gap: float, ridge: Record) -> None:
    """Fill in `ridge` if the segment that ends at node i cuts the inside of a vessel's bend.

    A real device would curve round it, so the straight segment may come nearer to the wall than its ends.
    """
    tangent = _get(nodes[i - 1].tangent)
    middle = _plus(_get(nodes[i].position), -_length(nodes, i - 1) / 2, tangent)
    _, depth, normal = _depth(walls, nodes[i].owner, middle, radius)
    gap = depth - CHORD_SHARE * radius
    if gap < 0 and depth - radius < end_gap:
        _put(ridge.normal, _unit(_across(normal, tangent)))
        ridge.gap, ridge.at = gap, 0.5


@small
def _slid(node: Record) -> Vector:
    """How far the outer device's surface at a node has moved in this substep."""
    return _plus(_get(node.position), -1.0, _get(node.anchor))


@small
def _hold(greatest: float, slip: Vector) -> float:
    """The stiffness of a spring that resists this slip with Coulomb's force, `greatest`."""
    return greatest / max(math.sqrt(_dot(slip, slip)), STICK_MM)


@small
def _rest_on_ridge(model: Model, nodes: np.ndarray, i: int, ridge: Record, system: System) -> None:
    """Add the push and the friction of a ridge under the segment that ends at node i."""
    force, stiffness = _wall(ridge.gap, model.settings)
    normal, at = _get(ridge.normal), ridge.at
    slip = _across(_plus(_times(1 - at, _slid(nodes[i - 1])), at, _slid(nodes[i])), normal)
    hold = _hold(model.settings.friction * nodes[i].ridge_force, slip)
    for end, share in ((i - 1, 1 - at), (i, at)):
        _push(system.sides, end, FORCE, share, _plus(_times(force, normal), -hold, slip))
        _add_block(system.band, end, end, hold * share * share, (stiffness - hold) * share * share, normal)
    _add_block(system.band, i, i - 1, hold * at * (1 - at), (stiffness - hold) * at * (1 - at), normal)


@kernel
def _find_contacts(walls: Walls, nodes: np.ndarray, beam: np.ndarray, contacts: np.ndarray) -> float:
    """Fill in `contacts`, and each node's owner. Returns the deepest penetration."""
    segments, deepest, last_gap, last_owner = walls.segments, 0.0, 0.0, 0
    contacts[0, WALL].gap = CLEAR_MM
    for i in range(1, len(nodes)):
        node, wall, ridge, radius = nodes[i], contacts[i, WALL], contacts[i, RIDGE], beam[i].radius
        owner, depth, normal = _depth(walls, node.owner, _get(node.position), radius + CLEAR_MM)
        gap, length = depth - radius, _length(nodes, i - 1)
        _put(wall.normal, normal)
        node.owner, wall.gap, wall.at, ridge.gap = owner, gap, 1.0, 0.0
        # The ridge between two vessels could slip between nodes, so test between them too.
        if min(gap, last_gap) < length / 2 and segments[owner].first != segments[last_owner].first:
            _find_ridge(walls, nodes, i, last_owner, radius, ridge)
            # A node just round a thin ridge would be held there by its far side, and the two forces would lock the rod.
            for end in (contacts[i - 1, WALL], wall):
                if ridge.gap < 0 and end.gap < 0 and _dot(_get(end.normal), _get(ridge.normal)) < OPPOSED:
                    end.gap = CLEAR_MM
        elif min(gap, last_gap) < radius and segments[owner].spacing < INNER_WALL_FACTOR * length:
            _find_inner_wall(walls, nodes, i, radius, min(gap, last_gap), ridge)
        deepest = max(deepest, -gap, -ridge.gap)
        last_gap, last_owner = gap, owner
    return deepest


@kernel
def _press(model: Model, rod: Rod, contacts: np.ndarray, system: System) -> None:
    """Add the walls' push and their Coulomb friction."""
    nodes, band, sides = rod.nodes[: rod.state.count], system.band, system.sides
    tip_friction = model.devices.each[int(rod.state.inserted[1] >= rod.state.inserted[0])].tip_friction
    for i in range(1, len(nodes)):
        node, gap, normal = nodes[i], contacts[i, WALL].gap, _get(contacts[i, WALL].normal)
        _add_diagonal(band, i, i, DRAG_N_MM)
        if gap < 0:
            segment = model.walls.segments[node.owner]
            force, stiffness = _wall(gap, model.settings)
            _push(sides, i, FORCE, force, normal)
            _add_block(band, i, i, 0.0, stiffness, normal)
            # Sliding round a curved wall climbs it.
            _add_block(band, i, i, 0.0, force / segment.radius, _cross(normal, _get(segment.axis)))
        if node.normal_force > 0 and gap < FRICTION_GAP_MM:
            normal = _unit(normal)
            slip = _across(_slid(node), normal)
            digs_in = i == len(nodes) - 1 and _dot(slip, _get(nodes[i - 1].tangent)) > 0
            hold = _hold((model.settings.friction + tip_friction * digs_in) * node.normal_force, slip)
            _push(sides, i, FORCE, -hold, slip)
            _add_block(band, i, i, hold, -hold, normal)
        if contacts[i, RIDGE].gap < 0:
            _rest_on_ridge(model, nodes, i, contacts[i, RIDGE], system)


@kernel
def _bend(model: Model, rod: Rod, beam: np.ndarray, system: System, joints: np.ndarray) -> None:
    """Add stretching, bending and twisting, and fill in `joints`. The system holds the outside forces so far."""
    nodes, now, n = rod.nodes, rod.state, rod.state.count
    band, sides, twist = system
    # Damping resists a change of strain, so within one substep it stiffens the rod about its last shape.
    viscosity, stiffer = now.viscosity, 1 + now.viscosity
    for k in range(2):
        shaft_ei = model.devices.sections[model.devices.each[k].stop - 1].stiffness
        shaft = model.settings.torsion * shaft_ei / (now.inserted[k] + model.settings.grip)  # up to the bent tip
        twist[k].torque = shaft * (stiffer * (now.turned[k] - now.twist[k]) - viscosity * now.last_wind_up[k])
        twist[k].stiffness = twist[k].shaft_stiffness = stiffer * shaft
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
        turn, stiffness = _plus(tangent, -1.0, before), stiffer * beam[i].stiffness
        chord2 = _dot(turn, turn)
        # The series of angle / sin(angle) keeps the moment linear in the angle, so that kinks cost.
        moment = _times(stiffness * (1 + chord2 / 6 + chord2 * chord2 / 25), turn)
        joint.torque, viscous = 0.0, _times(viscosity, _get(nodes[i].last_moment))
        for k in range(2):
            rest = stiffer * beam[i].rest_moment[k]
            if rest != 0:
                middle = _unit(_plus(tangent, 1.0, before))
                u = _unit(_across(side, middle))
                toward = _plus(_times(cosines[k], u), sines[k], _cross(middle, u))
                sideways = _cross(middle, toward)
                moment = _plus(moment, -rest * (1 + chord2 / 8), toward)
                torque = rest * _dot(_plus(turn, -1 / stiffness, viscous), sideways)
                joint.torque += torque
                twist[k].torque += torque
                twist[k].stiffness += max(rest * rest / stiffness, rest * _dot(turn, toward))
                _push(sides, i + 1, COUPLING + k, -rest * ahead, sideways)
                _push(sides, i, COUPLING + k, rest * (ahead + back), sideways)
                _push(sides, max(i - 1, 0), COUPLING + k, -rest * back, sideways)
        _put(joint.moment, _plus(moment, -1.0, viscous))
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
def _balance(settings: Record, nodes: np.ndarray, contacts: np.ndarray, sides: np.ndarray, pressed: np.ndarray) -> None:
    """Contact forces after the solved move, for the next iteration's friction and, summed by node, in `pressed`.

    Penetration alone overstates a contact that has just closed.
    """
    pressed[:] = 0.0
    for i in range(1, len(pressed)):
        for kind in (WALL, RIDGE):
            contact, force = contacts[i, kind], 0.0
            if contact.gap < 0:
                at = contact.at
                move = _plus(_times(at, _of_node(sides, i)), 1 - at, _of_node(sides, i - 1))
                force, stiffness = _wall(contact.gap, settings)
                force -= stiffness * _dot(_get(contact.normal), move)
                pressed[i] += at * force
                pressed[i - 1] += (1 - at) * force
            if kind == WALL:
                nodes[i].normal_force = max(force, 0.0)
            else:
                nodes[i].ridge_force = max(force, 0.0)


@small
def _keep_forces(now: Record, pressed: np.ndarray) -> None:
    """A contact spreads over neighbouring nodes. One that is about to open pulls, which its neighbours repay."""
    now.wall_force = now.tip_force = max(pressed[-1] + min(pressed[-2], 0.0), 0.0)
    for i in range(1, len(pressed)):
        patch = pressed[max(i - 2, 0) : i + 3].sum()
        now.wall_force = max(now.wall_force, min(patch, pressed[i]))


@small
def _has_leapt(now: Record, pressed: np.ndarray) -> bool:
    return pressed[-1] > now.tip_force + TIP_LEAP_N or pressed.max() > now.wall_force + WALL_LEAP_N


@small
def _keep_moments(rod: Rod, joints: np.ndarray) -> None:
    """The elastic part of each joint's moment, for the next substep's damping."""
    viscosity = rod.state.viscosity
    for i in range(len(joints)):
        node = rod.nodes[i]
        total = _plus(_get(joints[i].moment), viscosity, _get(node.last_moment))
        _put(node.moment, _times((i < len(joints) - 1) / (1 + viscosity), total))


@small
def _relaxation(sides: np.ndarray, last_move: np.ndarray, last_share: float) -> float:
    """Aitken's factor: under 1 for a solved move that undoes the last, and over 1 for one that repeats it."""
    along, size = 0.0, 1e-18
    for r in range(len(last_move)):
        change = sides[r, FORCE] - last_move[r]
        along, size = along + last_move[r] * change, size + change * change
    if along > 0 or last_share < LEAST_RELAXATION:  # a snap, or a new contact: the two moves say nothing of each other
        return 1.0
    return min(max(-last_share * along / size, LEAST_RELAXATION), MOST_RELAXATION)


@small
def _carried_twist(nodes: np.ndarray, beam: np.ndarray, joints: np.ndarray, sides: np.ndarray, k: int) -> float:
    """How far the solved move would turn device k's bend, by swinging the curved shaft that carries its frame.

    The equations leave this out. Unless it is given back, a tip that rests on a wall swings to and fro for ever.
    """
    bend_beyond, turned = 1e-12, 0.0
    for i in range(len(nodes) - 2, -1, -1):
        bend_beyond += abs(beam[i + 1].rest_moment[k])
        change = _plus(_of_node(sides, i + 1), -1.0, _of_node(sides, i))
        axis = _plus(_get(joints[i].axis), 1.0, _get(joints[i + 1].axis))
        turned -= bend_beyond * _dot(axis, change) / (2 * _length(nodes, i))
    return turned / bend_beyond


@small
def _until_contact(contacts: np.ndarray, sides: np.ndarray, share: float, overshoot: float) -> float:
    """The share of the solved move, up to `share`, that stops a little past the first new contact."""
    for i in range(1, len(contacts)):
        wall = contacts[i, WALL]
        closing = -_dot(_get(wall.normal), _of_node(sides, i))
        if wall.gap >= 0 and share * closing > wall.gap + overshoot:
            share = (wall.gap + overshoot) / closing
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
    moved, limit, share, last_move = np.inf, MAX_MOVE_MM * settings.scale, 1.0, np.empty(3 * n)
    for iteration in range(usual + EXTRA_ITERATIONS):
        deepest = _find_contacts(model.walls, nodes, beam, contacts)
        overdue = iteration >= usual
        # A rod that has not come to rest overstates its forces, so a sudden rise is made sure of.
        in_doubt = overdue and last and iteration < usual + SURE_ITERATIONS and _has_leapt(now, pressed)
        if deepest < allowed and (moved < tolerance or (overdue and not in_doubt)):
            if last:
                _keep_forces(now, pressed)
            if now.viscosity:
                _bend(model, rod, beam, system, joints)
                _keep_moments(rod, joints)
            return True
        if overdue and not retreating and -nodes[0].tension > JAM_FACTOR * settings.drive_force:
            return False  # it is held in the wall by force, not by a lack of iterations
        band[:], sides[:] = 0.0, 0.0
        _press(model, rod, contacts, system)
        _push(sides, n - 1, FORCE, 1.0, _get(settings.tip_load))
        _bend(model, rod, beam, system, joints)
        twist_steps = _solve(system, 3 * n)
        _balance(settings, nodes, contacts, sides, pressed)
        relaxation = _relaxation(sides, last_move, share) if iteration > STEADY_AFTER else 1.0
        moved = 1e-12
        for r in range(3 * n):
            last_move[r] = sides[r, FORCE]
            moved = max(moved, abs(last_move[r]))
        if overdue:
            limit *= SHRINK  # contacts that open and close in turn need smaller steps
        share = _until_contact(contacts, sides, min(relaxation, limit / moved), OVERSHOOT * settings.max_penetration)
        for k in range(2):
            now.twist[k] += share * (twist_steps[k] - _carried_twist(nodes, beam, joints, sides, k))
        _move(nodes, joints, sides, share)
    return False


@small
def _force_to_follow(devices: Devices, k: int, nodes: np.ndarray, inserted: float) -> float:
    """The work in each mm that it takes to slide device k on through the rod's present bends.

    The foremost device's own nodes at the tip are left out: they move with it, so the push at the entry feels them.
    """
    work, stop = 0.0, len(nodes) - 1 - TIP_SEGMENTS * (inserted >= nodes[-1].arc)
    for i in range(1, stop):
        low, high = (nodes[i - 1].arc + nodes[i].arc) / 2, (nodes[i].arc + nodes[i + 1].arc) / 2
        curvature = _curvature(nodes, i)
        if curvature > TIGHT_PER_MM and inserted > low + SHORTEST_MM:
            near, far = max(inserted - high, 0.0), inserted - low
            compliance, bend, _ = _stretch_of(devices, k, near, far)
            near_then, far_then = max(inserted + PROBE_MM - high, 0.0), far + PROBE_MM
            stiffness_then = (far_then - near_then) ** 2 / _stretch_of(devices, k, near_then, far_then)[0]
            strain = max(curvature - abs(bend) / (far - near), 0.0)
            work += strain**2 / 2 * (stiffness_then - (far - near) ** 2 / compliance)
    return work / PROBE_MM


@small
def _push_on(rod: Rod) -> float:
    """The push at the entry, or what the hardest pressed segment shows it to be.

    Friction can hold a dead end's force back from the entry, and each further advance would add to it.
    """
    hardest = 0.0
    for i in range(rod.state.count - 1):
        hardest = max(hardest, -rod.nodes[i].tension)
    return max(-rod.nodes[0].tension, hardest / JAM_FACTOR)


@small
def _drive(model: Model, now: Record, advance: np.ndarray, rotate: np.ndarray, reach: np.ndarray) -> None:
    """Move both devices at the entry, each no farther in than its `reach`."""
    for k in range(2):
        now.inserted[k] = min(max(now.inserted[k] + advance[k], model.devices.each[k].shortest), reach[k])
        now.last_wind_up[k] = now.turned[k] - now.twist[k]
        now.turned[k] += rotate[k]
        now.twist[k] += rotate[k]


@small
def _draw_back(model: Model, rod: Rod, advance: np.ndarray) -> bool:
    """Make the backward part of a move along the rod's own track, which even a wedged rod allows."""
    nodes, now, moved = rod.nodes, rod.state, False
    for k in range(2):
        inserted = max(now.inserted[k] + min(advance[k], 0.0), model.devices.each[k].shortest)
        now.inserted[k], moved = inserted, moved or inserted < now.inserted[k]
    length = max(now.inserted[0], now.inserted[1])
    while nodes[now.count - 2].arc > length - SHORTEST_MM:
        now.count -= 1
    nodes[now.count - 1].arc = length
    _integrate(nodes[: now.count])
    return moved


@kernel
def _substep(
    model: Model, rod: Rod, states: tuple[np.ndarray, np.ndarray], advance: np.ndarray, rotate: np.ndarray, last: bool
) -> bool:
    """Make as much of a move as the drives' force allows. False if not even its rotation can be made.

    Walls are stiff, so a substep's whole advance into a dead end would take ten times that force. The push is
    therefore judged after the move, and too hard a one is taken back and made in part.
    """
    nodes, now, limit = rod.nodes, rod.state, model.settings.drive_force
    state, saved = states  # the caller holds both arrays, since a record alone does not keep its memory alive
    saved[0] = now
    before = Rod(nodes[: now.count].copy(), saved[0])
    was, length, pushed, reach = before.state.inserted, before.nodes[-1].arc, _push_on(rod), np.empty(2)
    for k in range(2):
        reach[k] = length if pushed > AT_LIMIT * limit else np.inf
        reach[k] = min(reach[k], model.devices.each[k].longest)
        # The push at the entry misses the work of bending a stiffer part of a device round the other's curves,
        # or round a loop. And the device behind presses the other harder, though it meets no wall itself.
        if advance[k] > 0 and reach[k] > was[k]:
            overloaded = pushed > SLIPS_OVER * limit
            if overloaded or _force_to_follow(model.devices, k, before.nodes, was[k]) > limit:
                reach[k] = was[k]
    allowed = reach.copy()
    tries = BISECTIONS if pushed < FIRM * limit else 0
    light, hard = length, np.inf  # the longest rod that is known to take too light a push, and the shortest too hard
    while True:
        _drive(model, now, advance, rotate, reach)
        _feed(model, before, rod)
        reached = max(now.inserted[0], now.inserted[1])
        gained = reached - length
        settled = _settle(model, rod, last, gained < 0)
        push = _push_on(rod)
        bearable = settled and (gained <= 0 or push <= SLIPS_OVER * limit)
        if bearable and (hard == np.inf or gained <= 0 or push >= FIRM * limit or not tries):
            return True
        went_forward = now.inserted[0] > was[0] or now.inserted[1] > was[1]
        for i in range(len(before.nodes)):
            nodes[i] = before.nodes[i]
        state[0] = before.state
        if not went_forward:
            return _draw_back(model, rod, advance)
        light, hard = (reached, hard) if bearable else (light, reached)
        if settled and not bearable and push < 2 * limit:  # a soft stop, or friction: one more try is near enough
            tries = min(tries, 1)
        farthest = (light + hard) / 2 if tries else light if light < hard else length
        tries = max(tries - 1, 0)
        for k in range(2):
            reach[k] = min(allowed[k], farthest) if gained > 0 else was[k]


@kernel
def advance_rod(
    walls: Walls,
    devices: Devices,
    settings: np.ndarray,
    nodes: np.ndarray,
    state: np.ndarray,
    advance: np.ndarray,
    rotate: np.ndarray,
) -> None:
    """One control step, in substeps. `settings` and `state` are arrays of one record each."""
    model, rod = Model(walls, devices, settings[0]), Rod(nodes, state[0])
    size = max(abs(advance[0]), abs(advance[1])) / min(
        SUBSTEP_MM, SUBSTEP_SEGMENTS * model.settings.scale * TIP_SPACING_MM
    )
    substeps = int(max(size, abs(rotate[0]) / SUBSTEP_RAD, abs(rotate[1]) / SUBSTEP_RAD)) + 1
    rod.state.viscosity = model.settings.damping * substeps
    advance, rotate, states = advance / substeps, rotate / substeps, (state, state.copy())
    for substep in range(substeps):
        if not _substep(model, rod, states, advance, rotate, substep == substeps - 1):
            return
