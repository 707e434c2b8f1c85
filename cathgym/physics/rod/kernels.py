"""The rod's compiled core: walls, the composite beam, and one quasi-static step.

These kernels call each other, so they share a file: numba's cache misses edits to a callee elsewhere.

The rod is a polyline whose nodes keep their distance from the foremost tip; only the segment at the entry
changes length. Each Gauss-Newton step is solved for node positions with a banded Cholesky factor, bordered by
the two twist angles, and then applied to the unit tangents, so the length is exact.
"""

import math

import numpy as np
from numba import njit

# Columns of the device table.
RADIUS, SHAFT_EI, TIP_EI, SOFT, TRANSITION, BEND_FROM, BEND_TO, CURVATURE, SHORTEST, LONGEST = range(10)
# Columns of the rod's state, one row a node. A tangent leads to the next node.
X, TANGENT, ARC, NORMAL_FORCE, OWNER, TENSION, STATE_COLUMNS = 0, 3, 6, 7, 8, 9, 10
# Entries of the rod's scalars. Pairs are guidewire, catheter.
INSERTED, TURNED, TWIST, COUNT, WALL_FORCE, TIP_FORCE, ITERATIONS, SCALARS = 0, 2, 4, 6, 7, 8, 9, 10
# Entries of the rod's settings.
SPACING, FRICTION, TOLERANCE, MAX_ITERATIONS, DRIVE_FORCE, MAX_PENETRATION, TIP_LOAD = range(7)

GRADING_MM = 90.0  # node spacing doubles this far behind the tip
COARSEST = 3.0  # times the spacing at the tip
GRIP_MM = 50.0  # from the drive to the entry; this length twists too
TORSION = 0.77  # GJ / EI of a round rod
CONTACT_N_MM, SOFT_MM = 12.0, 0.18
STICK_MM = 0.04  # slip below this counts as sticking
DRAG_N_MM = 2e-4  # conditions the solve without moving its fixed point
SUBSTEP_MM, SUBSTEP_RAD, MAX_MOVE_MM = 2.4, 0.45, 2.5
OVERSHOOT_MM = 0.15

Vector = tuple[float, float, float]
# No fastmath: with it, freshly compiled and cached code round differently, and one seed gives two episodes.
kernel = njit(cache=True, error_model="numpy")
inlined = njit(error_model="numpy", inline="always")
small = njit(error_model="numpy")


@small
def _get(a: np.ndarray, i: int, column: int) -> Vector:
    return a[i, column], a[i, column + 1], a[i, column + 2]


@small
def _put(a: np.ndarray, i: int, column: int, v: Vector) -> None:
    a[i, column], a[i, column + 1], a[i, column + 2] = v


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
        axis, offset = _get(segments, j, 3), _plus(p, -1.0, _get(segments, j, 0))
        along = _dot(offset, axis)
        if along < 0 and way <= 0 and j > segments[j, 9]:
            j, way = j - 1, -1
        elif along > segments[j, 6] and way >= 0 and j < segments[j, 10]:
            j, way = j + 1, 1
        else:
            break
    clamped = min(max(along, 0.0), segments[j, 6])
    out = _plus(offset, -clamped, axis)
    distance = math.sqrt(_dot(out, out)) + 1e-12
    slope = segments[j, 8]
    normal = _plus(_times(-1 / distance, out), slope if clamped == along else 0.0, axis)
    return j, segments[j, 7] + slope * clamped - distance, normal


@inlined
def _depth(
    segments: np.ndarray, starts: np.ndarray, neighbours: np.ndarray, owner: int, p: Vector, enough: float
) -> tuple[int, float, Vector]:
    """Depth in the lumen. Only branches that overlap the owner's are tried, so nothing hops a wall."""
    home, depth, normal = _depth_in_branch(segments, owner, p)
    owner = home
    if depth < enough:
        for k in range(starts[home], starts[home + 1]):
            other, other_depth, other_normal = _depth_in_branch(segments, neighbours[k], p)
            if other_depth > depth:
                owner, depth, normal = other, other_depth, other_normal
    return owner, depth, normal


@kernel
def depths_along(segments: np.ndarray, starts: np.ndarray, neighbours: np.ndarray, path: np.ndarray) -> np.ndarray:
    """How far inside the lumen each point of a path from the entry is."""
    depths, owner = np.empty(len(path)), 0
    for i in range(len(path)):
        owner, depths[i], _ = _depth(segments, starts, neighbours, owner, _get(path, i, 0), 1e9)
    return depths


@kernel
def composite_beam(devices: np.ndarray, inserted: np.ndarray, arc: np.ndarray) -> np.ndarray:
    """For the joint at each node: stiffness in N mm/rad, each device's rest moment in N mm, the outer radius.

    Overlapping devices add their stiffness and their rest moments, which weights the rest shape by stiffness.
    """
    n = len(arc)
    beam = np.zeros((n, 4))
    for i in range(n):
        low, high = (arc[max(i - 1, 0)] + arc[i]) / 2, (arc[i] + arc[min(i + 1, n - 1)]) / 2
        for k in range(2):
            near, far = inserted[k] - high, inserted[k] - low  # behind this device's tip
            if far <= 0:
                continue
            ramp = ((near + far) / 2 - devices[k, SOFT]) / devices[k, TRANSITION]
            stiffness = devices[k, TIP_EI] if ramp <= 0 else devices[k, SHAFT_EI]
            if 0 < ramp < 1:
                stiffness = devices[k, TIP_EI] * (devices[k, SHAFT_EI] / devices[k, TIP_EI]) ** ramp
            covered = (far - max(near, 0.0)) / (high - low)
            bent = max(min(far, devices[k, BEND_TO]) - max(near, devices[k, BEND_FROM]), 0.0)
            beam[i, 0] += stiffness * covered / (high - low)
            beam[i, 1 + k] = stiffness * devices[k, CURVATURE] * bent / (high - low)
            beam[i, 3] = max(beam[i, 3], beam[i, 3] + covered * (devices[k, RADIUS] - beam[i, 3]))
    return beam


@kernel
def torsion_stiffness(devices: np.ndarray, k: int, inserted: float) -> float:
    """N mm/rad between the drive and the bent tip."""
    return TORSION * devices[k, SHAFT_EI] / (inserted + GRIP_MM)


@kernel
def source_arc(arc: float, length: float, advance: float) -> float:
    """Where to look in the last shape for a first guess: the shaft follows its track, the tip keeps its bend."""
    return arc - advance * min(max((40.0 - (length - arc)) / 24.0, 0.0), 1.0)


@small
def _locate(rod: np.ndarray, n: int, j: int, arc: float) -> tuple[int, float]:
    """The segment that holds an arc length, searched from `j`, and the share of the way along it."""
    while j < n - 2 and rod[j + 1, ARC] < arc:
        j += 1
    while j > 0 and rod[j, ARC] > arc:
        j -= 1
    return j, (arc - rod[j, ARC]) / (rod[j + 1, ARC] - rod[j, ARC])


@small
def _integrate(rod: np.ndarray, n: int) -> None:
    for i in range(n - 1):
        _put(rod, i + 1, X, _plus(_get(rod, i, X), rod[i + 1, ARC] - rod[i, ARC], _get(rod, i, TANGENT)))


@kernel
def _feed(
    old: np.ndarray, was: np.ndarray, rod: np.ndarray, now: np.ndarray, spacing: float, anchors: np.ndarray
) -> None:
    """Lay nodes for the new insertion along the old shape. `anchors` gets where their surface was."""
    length, m = max(now[INSERTED], now[INSERTED + 1]), int(was[COUNT])
    advance = length - old[m - 1, ARC]
    n, behind = 0, 0.0
    while True:
        anchors[n, 0] = length - behind
        n += 1
        step = spacing * min(1 + max(behind - 20, 0.0) / GRADING_MM, COARSEST)
        if length - behind < 1.5 * step:
            break
        behind += step
    rod[0, ARC] = 0.0
    for i in range(n):
        rod[n - i, ARC] = anchors[i, 0]
    n += 1
    now[COUNT] = n
    j = 0
    for i in range(n):
        arc = rod[i, ARC]
        j, t = _locate(old, m, j, source_arc(arc, length, advance))
        t = min(max(t, 0.0), 1.0)
        rod[i, OWNER] = old[j + (t > 0.5), OWNER]
        rod[i, NORMAL_FORCE] = (1 - t) * old[j, NORMAL_FORCE] + t * old[j + 1, NORMAL_FORCE]
        rod[i, TENSION] = old[j, TENSION]
        outer = 1 if arc <= now[INSERTED + 1] else 0
        j, t = _locate(old, m, j, arc - (now[INSERTED + outer] - was[INSERTED + outer]))
        _put(anchors, i, 0, _plus(_get(old, j, X), t * (old[j + 1, ARC] - old[j, ARC]), _get(old, j, TANGENT)))
        if i < n - 1:
            middle = source_arc((arc + rod[i + 1, ARC]) / 2, length, advance)
            j, t = _locate(old, m, j, middle)
            other = min(j + 1, m - 2) if t > 0.5 else max(j - 1, 0)
            own, next_to = old[j + 1, ARC] - old[j, ARC], old[other + 1, ARC] - old[other, ARC]
            share = min(abs(t - 0.5) * 2 * own / (own + next_to), 1.0)
            tangent = _plus(_times(1 - share, _get(old, j, TANGENT)), share, _get(old, other, TANGENT))
            _put(rod, i, TANGENT, _unit(tangent))
    _integrate(rod, n)


@small
def _add_block(band: np.ndarray, i: int, j: int, iso: float, k: float, v: Vector) -> None:
    """Add iso I + k v v' to the block of nodes i >= j. band[r, c] holds the entry (r, r - c)."""
    r, c = 3 * i, 3 * (i - j)
    xy, xz, yz = k * v[0] * v[1], k * v[0] * v[2], k * v[1] * v[2]
    band[r, c] += iso + k * v[0] * v[0]
    band[r + 1, c] += iso + k * v[1] * v[1]
    band[r + 2, c] += iso + k * v[2] * v[2]
    band[r + 1, c + 1] += xy
    band[r + 2, c + 1] += yz
    band[r + 2, c + 2] += xz
    if c:
        band[r, c - 1] += xy
        band[r + 1, c - 1] += yz
        band[r, c - 2] += xz


@kernel
def _factor(band: np.ndarray, rows: int) -> None:
    """Banded Cholesky in place, with inverse pivots. Blocks two nodes apart are diagonal, so six bands do."""
    for r in range(3, rows):
        if r < 9:
            for c in range(r - 2, 7):
                band[r, c] = 0.0  # node 0 is fixed
            for c in range(r - 3, 0, -1):
                total = band[r, c]
                for k in range(c + 1, r - 2):
                    total -= band[r, k] * band[r - c, k - c]
                band[r, c] = total * band[r - c, 0]
        else:  # constant bounds let the compiler unroll
            for c in range(6, 0, -1):
                total = band[r, c]
                for k in range(6, c, -1):
                    total -= band[r, k] * band[r - c, k - c]
                band[r, c] = total * band[r - c, 0]
        pivot = band[r, 0]
        for k in range(6, 0, -1):
            pivot -= band[r, k] * band[r, k]
        band[r, 0] = 1 / math.sqrt(max(pivot, 1e-9))


@kernel
def _solve(band: np.ndarray, sides: np.ndarray, rows: int, twist: np.ndarray) -> tuple[float, float]:
    """Solve the bordered system; the move replaces sides[:, 0], and the two twist steps are returned.

    `sides` holds the forces and the two coupling columns; `twist` holds each device's torque and stiffness.
    """
    _factor(band, rows)
    sides[:3] = 0.0
    a, b, c, p, q = twist[0, 1], 0.0, twist[1, 1], twist[0, 0], twist[1, 0]
    for r in range(3, rows):
        y = _get(sides, r, 0)
        for k in range(6, 0, -1):
            y = _plus(y, -band[r, k], _get(sides, max(r - k, 0), 0))
        y = _times(band[r, 0], y)
        _put(sides, r, 0, y)
        a, b, c, p, q = a - y[1] * y[1], b - y[1] * y[2], c - y[2] * y[2], p - y[0] * y[1], q - y[0] * y[2]
    a, c = max(a, twist[0, 2]), max(c, twist[1, 2])
    b = min(max(b, -0.9 * math.sqrt(a * c)), 0.9 * math.sqrt(a * c))
    first = min(max((c * p - b * q) / (a * c - b * b), -0.5), 0.5)
    second = min(max((a * q - b * p) / (a * c - b * b), -0.5), 0.5)
    for r in range(rows - 1, 2, -1):
        total = sides[r, 0] - first * sides[r, 1] - second * sides[r, 2]
        for k in range(6, 0, -1):
            total -= band[r + k, k] * sides[r + k, 0]
        sides[r, 0] = total * band[r, 0]
    return first, second


@small
def _push(sides: np.ndarray, node: int, column: int, k: float, v: Vector) -> None:
    for axis in range(3):
        sides[3 * node + axis, column] += k * v[axis]


@small
def _of_node(sides: np.ndarray, node: int) -> Vector:
    return sides[3 * node, 0], sides[3 * node + 1, 0], sides[3 * node + 2, 0]


@small
def _wall(gap: float) -> tuple[float, float]:
    """A wall's force and stiffness. It is soft at first, which converges quickly, and then hard."""
    if gap < -SOFT_MM:
        return CONTACT_N_MM * (SOFT_MM - 12 * (gap + SOFT_MM)), 12 * CONTACT_N_MM
    return (-CONTACT_N_MM * gap, CONTACT_N_MM) if gap < 0 else (0.0, 0.0)


@kernel
def _touch(
    segments: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    rod: np.ndarray,
    n: int,
    beam: np.ndarray,
    anchors: np.ndarray,
    friction: float,
    band: np.ndarray,
    sides: np.ndarray,
    room: np.ndarray,
) -> float:
    """Add wall contact and Coulomb friction. Returns the deepest penetration.

    `room` gets each node's wall normal and gap, then those of a ridge behind it and the ridge's place.
    """
    deepest, last_gap, last_owner = 0.0, 0.0, 0
    for i in range(1, n):
        p, radius, length = _get(rod, i, X), beam[i, 3], rod[i, ARC] - rod[i - 1, ARC]
        owner, depth, normal = _depth(segments, starts, neighbours, int(rod[i, OWNER]), p, radius + 1.5)
        rod[i, OWNER] = owner
        gap = depth - radius
        force, stiffness = _wall(gap)
        _add_block(band, i, i, DRAG_N_MM, stiffness, normal)
        if gap < 0:
            _push(sides, i, 0, force, normal)
            # Sliding round a curved wall climbs it.
            around = _cross(normal, _get(segments, owner, 3))
            _add_block(band, i, i, 0.0, force / segments[owner, 7], around)
        _put(room, i, 0, normal)
        room[i, 3], room[i, 7] = gap, 0.0
        if rod[i, NORMAL_FORCE] > 0 and gap < 0.5:
            normal = _unit(normal)
            slip = _across(_plus(p, -1.0, _get(anchors, i, 0)), normal)
            hold = friction * rod[i, NORMAL_FORCE] / max(math.sqrt(_dot(slip, slip)), STICK_MM)
            _push(sides, i, 0, -hold, slip)
            _add_block(band, i, i, hold, -hold, normal)
        deepest = max(deepest, -gap)
        # The ridge between two vessels could slip between nodes, so test between them too.
        if min(gap, last_gap) < length / 2 and segments[owner, 9] != segments[last_owner, 9]:
            tangent, worst, at = _get(rod, i - 1, TANGENT), 0.0, 0.0
            low, high = 0.0, 1.0
            for _ in range(6):  # the ridge is where the two depths are equal
                at = (low + high) / 2
                q = _plus(p, (at - 1) * length, tangent)
                _, before, normal_before = _depth_in_branch(segments, last_owner, q)
                _, after, normal_after = _depth_in_branch(segments, owner, q)
                low, high = (at, high) if before > after else (low, at)
                worst = radius - max(before, after)
            if worst > 0 and 0.02 < at < 0.98:
                worst = radius - _depth(segments, starts, neighbours, owner, q, radius)[1]
                a, b = abs(_dot(normal_before, tangent)) + 1e-3, abs(_dot(normal_after, tangent)) + 1e-3
                normal = _unit(_across(_plus(_times(b, normal_before), a, normal_after), tangent))
                if worst > 0:
                    force, stiffness = _wall(-worst)
                    for node, share in ((i - 1, 1 - at), (i, at)):
                        _push(sides, node, 0, force * share, normal)
                        _add_block(band, node, node, 0.0, stiffness * share * share, normal)
                    _add_block(band, i, i - 1, 0.0, stiffness * at * (1 - at), normal)
                    _put(room, i, 4, normal)
                    room[i, 7], room[i, 8], deepest = -worst, at, max(deepest, worst)
        last_gap, last_owner = gap, owner
    return deepest


@kernel
def _bend(
    rod: np.ndarray,
    now: np.ndarray,
    frame: np.ndarray,
    beam: np.ndarray,
    band: np.ndarray,
    sides: np.ndarray,
    twist: np.ndarray,
    joints: np.ndarray,
) -> None:
    """Add stretching, bending and twisting. `sides` holds the outside forces so far."""
    n = int(now[COUNT])
    outside = (0.0, 0.0, 0.0)
    for i in range(n - 2, -1, -1):
        outside = _plus(outside, 1.0, _of_node(sides, i + 1))
        joints[i, 7] = _dot(outside, _get(rod, i, TANGENT))  # the tension that would balance them
    turns = (
        (math.cos(now[TWIST]), math.sin(now[TWIST])),
        (math.cos(now[TWIST + 1]), math.sin(now[TWIST + 1])),
    )
    before, side, back = _get(frame, 0, 0), _get(frame, 1, 0), 0.0
    for i in range(n - 1):
        tangent, ahead = _get(rod, i, TANGENT), 1 / (rod[i + 1, ARC] - rod[i, ARC])
        turn, stiffness = _plus(tangent, -1.0, before), beam[i, 0]
        chord2 = _dot(turn, turn)
        # The series of angle / sin(angle) keeps the moment linear in the angle, so that kinks cost.
        moment = _times(stiffness * (1 + chord2 / 6 + chord2 * chord2 / 25), turn)
        joints[i, 6] = 0.0
        for k in range(2):
            rest = beam[i, 1 + k]
            if rest > 0:
                middle = _unit(_plus(tangent, 1.0, before))
                u = _unit(_across(side, middle))
                v = _cross(middle, u)
                toward = _plus(_times(turns[k][0], u), turns[k][1], v)
                sideways = _cross(middle, toward)
                moment = _plus(moment, -rest * (1 + chord2 / 8), toward)
                torque = rest * _dot(turn, sideways)
                joints[i, 6] += torque
                twist[k, 0] += torque
                twist[k, 1] += rest * max(rest / stiffness, _dot(turn, toward))
                _push(sides, i + 1, 1 + k, -rest * ahead, sideways)
                _push(sides, i, 1 + k, rest * (ahead + back), sideways)
                _push(sides, max(i - 1, 0), 1 + k, -rest * back, sideways)
        _put(joints, i, 0, moment)
        _put(joints, i, 3, _cross(before, tangent))
        # Carry the frame to the next segment without twisting it.
        side = _plus(side, -_dot(side, tangent) / max(2 - chord2 / 2, 1e-6), _plus(before, 1.0, tangent))
        stiffness *= 1 + chord2 / 2
        pull = max(rod[i, TENSION], 0.0) * ahead
        stretch = 1e3 * stiffness * ahead * ahead + 3e4 * CONTACT_N_MM
        joints[i, 8], both = stretch, ahead + back
        _add_block(band, i + 1, i + 1, pull + stiffness * ahead * ahead, stretch, tangent)
        _add_block(band, i, i, pull + stiffness * both * both, stretch, tangent)
        _add_block(band, i + 1, i, -pull - stiffness * ahead * both, -stretch, tangent)
        if i:
            for axis in range(3):
                band[3 * i - 3 + axis, 0] += stiffness * back * back
                band[3 * i + axis, 3] -= stiffness * back * both
                band[3 * i + 3 + axis, 6] += stiffness * back * ahead
        before, back = tangent, ahead
    joints[n - 1] = 0.0
    torque = 0.0
    for i in range(n - 2, -1, -1):
        slope = _plus(_get(joints, i, 0), -1.0, _get(joints, i + 1, 0))
        slope = _plus(slope, torque / 2, _plus(_get(joints, i, 3), 1.0, _get(joints, i + 1, 3)))
        tangent = _get(rod, i, TANGENT)
        force = _plus(_times(1 / (rod[i + 1, ARC] - rod[i, ARC]), _across(slope, tangent)), joints[i, 7], tangent)
        _push(sides, i + 1, 0, -1.0, force)
        _push(sides, i, 0, 1.0, force)
        torque += joints[i, 6]


@small
def _balance(room: np.ndarray, sides: np.ndarray, pressed: np.ndarray) -> None:
    """Contact forces after the solved move. Penetration alone overstates a contact that has just closed."""
    pressed[:] = 0.0
    for i in range(1, len(pressed)):
        for column in (0, 4):
            gap = room[i, column + 3]
            if gap < 0:
                at, normal = room[i, 8] if column else 1.0, _get(room, i, column)
                move = _dot(normal, _plus(_times(at, _of_node(sides, i)), 1 - at, _of_node(sides, i - 1)))
                force, stiffness = _wall(gap)
                force -= stiffness * move
                pressed[i] += at * force
                pressed[i - 1] += (1 - at) * force


@kernel
def _settle(
    segments: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    devices: np.ndarray,
    frame: np.ndarray,
    settings: np.ndarray,
    rod: np.ndarray,
    now: np.ndarray,
    anchors: np.ndarray,
    last: bool,
    retreating: bool,
) -> bool:
    """Iterate toward equilibrium. False if the rod could not be brought inside the walls."""
    n = int(now[COUNT])
    beam = composite_beam(devices, now[INSERTED : INSERTED + 2], rod[:n, ARC].copy())
    band, sides = np.empty((3 * n + 6, 8)), np.empty((3 * n + 6, 3))
    joints, pressed, room, twist = np.empty((n, 9)), np.empty(n), np.empty((n, 9)), np.empty((2, 3))
    # Only a step's last substep is seen, and it finishes what the others leave.
    tolerance, usual = settings[TOLERANCE] * (1 if last else 4), int(settings[MAX_ITERATIONS] * (1 if last else 0.5))
    moved, limit = 1e9, MAX_MOVE_MM
    allowed = settings[MAX_PENETRATION] * (1 + 0.25 * retreating)  # a jammed rod must still be free to back out
    for iteration in range(usual + 30):
        band[:], sides[:] = 0.0, 0.0
        deepest = _touch(segments, starts, neighbours, rod, n, beam, anchors, settings[FRICTION], band, sides, room)
        if deepest < allowed and (moved < tolerance or iteration >= usual):
            # A contact spreads over neighbouring nodes. One that is about to open pulls, which its neighbours repay.
            now[WALL_FORCE] = now[TIP_FORCE] = max(pressed[n - 1] + min(pressed[n - 2], 0.0), 0.0)
            for i in range(1, n):
                patch = pressed[max(i - 2, 0) : i + 3].sum()
                now[WALL_FORCE] = max(now[WALL_FORCE], min(patch, pressed[i]))
                rod[i, NORMAL_FORCE] = max(pressed[i], 0.0)
            return True
        if iteration >= usual and not retreating and -rod[0, TENSION] > 1.5 * settings[DRIVE_FORCE]:
            return False  # it is held in the wall by force, not by a lack of iterations
        now[ITERATIONS] += 1
        _push(sides, n - 1, 0, 1.0, (settings[TIP_LOAD], settings[TIP_LOAD + 1], settings[TIP_LOAD + 2]))
        for k in range(2):
            spring = torsion_stiffness(devices, k, now[INSERTED + k])
            twist[k, 0], twist[k, 1], twist[k, 2] = (
                spring * (now[TURNED + k] - now[TWIST + k]),
                spring,
                spring,
            )
        _bend(rod, now, frame, beam, band, sides, twist, joints)
        first, second = _solve(band, sides, 3 * n, twist)
        _balance(room, sides, pressed)
        moved = 1e-12
        for r in range(3, 3 * n):
            moved = max(moved, abs(sides[r, 0]))
        if iteration >= usual:
            limit *= 0.85  # contacts that open and close in turn need smaller steps
        scale = min(1.0, limit / moved)
        for i in range(1, n):  # stop a little past the first new contact
            closing = -_dot(_get(room, i, 0), _of_node(sides, i))
            if room[i, 3] >= 0 and scale * closing > room[i, 3] + OVERSHOOT_MM:
                scale = (room[i, 3] + OVERSHOOT_MM) / closing
        now[TWIST] += scale * first
        now[TWIST + 1] += scale * second
        for i in range(n - 1):
            per_mm = scale / (rod[i + 1, ARC] - rod[i, ARC])
            change = _plus(_of_node(sides, i + 1), -1.0, _of_node(sides, i))
            rod[i, TENSION] = joints[i, 7] + joints[i, 8] * _dot(change, _get(rod, i, TANGENT))
            _put(rod, i, TANGENT, _unit(_plus(_get(rod, i, TANGENT), per_mm, change)))
        _integrate(rod, n)
    return False


@kernel
def advance_rod(
    segments: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    devices: np.ndarray,
    frame: np.ndarray,
    settings: np.ndarray,
    rod: np.ndarray,
    now: np.ndarray,
    advance: np.ndarray,
    rotate: np.ndarray,
) -> None:
    """One control step, in substeps. A substep that jams is tried again with no push: the drive slips."""
    size = max(abs(advance[0]) / SUBSTEP_MM, abs(advance[1]) / SUBSTEP_MM)
    substeps = int(max(size, abs(rotate[0]) / SUBSTEP_RAD, abs(rotate[1]) / SUBSTEP_RAD)) + 1
    anchors = np.empty((len(rod), 3))
    for substep in range(substeps):
        old, was = rod[: int(now[COUNT])].copy(), now.copy()
        for slipping in range(int(-old[0, TENSION] > settings[DRIVE_FORCE]), 2):
            for k in range(2):
                longest = min(devices[k, LONGEST], old[-1, ARC]) if slipping else devices[k, LONGEST]
                now[INSERTED + k] = min(max(was[INSERTED + k] + advance[k] / substeps, devices[k, SHORTEST]), longest)
                now[TURNED + k] += rotate[k] / substeps
                now[TWIST + k] += rotate[k] / substeps
            _feed(old, was, rod, now, settings[SPACING], anchors)
            retreating = max(now[INSERTED], now[INSERTED + 1]) < old[-1, ARC]
            if _settle(
                segments,
                starts,
                neighbours,
                devices,
                frame,
                settings,
                rod,
                now,
                anchors,
                substep == substeps - 1,
                retreating,
            ):
                break
            rod[: len(old)], was[ITERATIONS] = old, now[ITERATIONS]
            now[:] = was
        else:
            return
