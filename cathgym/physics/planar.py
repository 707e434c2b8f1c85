"""The planar engine: a chain of rigid links and rotary springs in pymunk.

Pymunk is dynamic and the devices are not. So each step starts the links at the speed of the feed and drops
whatever momentum they gained, and mass and time are in units that keep the explicit springs stable.
"""

import math
from itertools import accumulate
from typing import Any

import cv2
import numpy as np
import pymunk
from pymunk import batch
from skimage.measure import find_contours

from cathgym.errors import UserError
from cathgym.imaging.strokes import Lumen
from cathgym.physics.arrays import device_table, once_per_tree, wall_table
from cathgym.physics.engine import MAX_PENETRATION_MM
from cathgym.physics.rod import kernels
from cathgym.scenarios import Scenario, VesselTree
from cathgym.scenarios.tree import rows_at

LINK_MM = 4.0
MOMENT = 40.0  # of a link of unit mass; far more than a rod's, which lets the springs be stiffer
SUBSTEPS, ITERATIONS = 60, 10
WALL_MM = 0.4  # the radius of the segments that line the lumen
STIFFEST = MOMENT  # a spring is stable below its link's moment
FORCE_SAMPLES = (0, 8, 16)  # substeps before the last
SETTLING_STEPS = 6
LEVELLING = 0.85  # the share of a dive out of the plane that is left one link later
# Pymunk packs a body's fields in this order, however they are asked for.
POSE = batch.BodyFields.ANGLE | batch.BodyFields.POSITION
MOTION = POSE | batch.BodyFields.VELOCITY | batch.BodyFields.ANGULAR_VELOCITY
NO_SELF_CONTACT = pymunk.ShapeFilter(group=1)


@once_per_tree
def _outlines(tree: VesselTree) -> list[np.ndarray]:
    """The lumen's closed outlines, with an introducer behind the entry for links on their way in."""
    grid_mm = 0.4
    tubes = [tree.nodes_mm[span][:, [0, 1, 3]] for span in tree.spans.values()]
    tubes.append(np.array([tubes[0][0], tubes[0][0] - [*(3 * LINK_MM * tree.entry_direction[:2]), 0]]))
    rows = np.vstack(tubes)
    low, high = (rows[:, :2] - rows[:, 2:]).min(axis=0) - 3, (rows[:, :2] + rows[:, 2:]).max(axis=0) + 3
    width, height = ((high - low) / grid_mm).astype(int)
    depth = Lumen((height, width), [(tube - [*low, 0]) / grid_mm for tube in tubes]).depth
    loops = [loop[:, ::-1] * grid_mm + low for loop in find_contours(depth, -WALL_MM / grid_mm)]
    return [cv2.approxPolyDP(loop.astype(np.float32), 0.04, True)[:, 0] for loop in loops]


def _foreshorten(nodes: np.ndarray, arc: np.ndarray, beam: np.ndarray, twist: np.ndarray) -> np.ndarray:
    """A bend that points out of the plane looks shorter. The walls level it off again."""
    bends = (beam["rest_moment"][:-1] @ np.sin(twist) / beam["stiffness"][:-1]).tolist()
    dive = list(accumulate(bends, lambda before, bend: LEVELLING * before + bend))
    return rows_at(nodes, arc, np.concatenate([[0], np.cumsum(np.diff(arc) * np.cos(dive))]))


def _chain_arc(length: float) -> np.ndarray:
    """The entry, and then the joints of the links that fit in this length."""
    links = max(int(length / LINK_MM - 0.25), 1)
    return np.concatenate([[0], length - LINK_MM * np.arange(links, -1, -1)])


class _Link:
    """A link, with its joint to the next link toward the entry."""

    def __init__(self) -> None:
        self.body = pymunk.Body(1.0, MOMENT)
        self.shape = pymunk.Segment(self.body, (-LINK_MM / 2, 0), (LINK_MM / 2, 0), 0.4)
        self.shape.filter, self.shape.friction = NO_SELF_CONTACT, 1.0
        self.joints: tuple[pymunk.Constraint, ...] = ()

    def join(self, space: pymunk.Space, behind: pymunk.Body) -> None:
        space.remove(*self.joints)
        self.pivot = pymunk.PivotJoint(behind, self.body, (LINK_MM / 2, 0), (-LINK_MM / 2, 0))
        self.pivot.error_bias = 0.98  # faster correction feeds energy into a long chain
        self.spring = pymunk.DampedRotarySpring(self.body, behind, 0.0, 0.0, 0.0)
        self.joints = (self.pivot, self.spring)
        space.add(*self.joints)


class PlanarEngine:
    """A copy replays the episode so far.

    Pymunk's own copy of a space loses the solver's impulses and order, and a buckling chain magnifies the difference.
    """

    def __init__(self) -> None:
        self._start: tuple[Scenario, np.ndarray, np.ndarray] | None = None
        self._moves: list[np.ndarray] = []

    def __getstate__(self) -> dict[str, Any]:
        return {"start": self._start, "moves": np.array(self._moves)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._start, self._moves = None, []
        if state["start"] is not None:
            self.reset(*state["start"])
        for advance_mm, rotate_rad in state["moves"]:
            self.step(advance_mm, rotate_rad)

    def reset(self, scenario: Scenario, inserted_mm: np.ndarray, rotation_rad: np.ndarray) -> None:
        if not scenario.is_flat:
            raise UserError(f"scenario {scenario.name!r} is not flat (z = 0): use engine='rod'")
        self._start, self._moves = (scenario, np.array(inserted_mm), np.array(rotation_rad)), []
        tree = scenario.tree
        self._devices, self._walls = device_table(scenario), wall_table(tree)
        self._drive_force_n = scenario.drive_force_n
        self._entry, self._direction = tree.entry_mm[:2], tree.entry_direction[:2]
        self._heading = float(np.arctan2(self._direction[1], self._direction[0]))
        stiffest = sum(max(section.stiffness_n_mm2 for section in device.sections) for device in scenario.devices)
        self._force_unit = stiffest / LINK_MM / STIFFEST
        self._space = space = pymunk.Space()
        space.iterations, space.collision_slop, space.collision_bias = ITERATIONS, 0.02, 0.8
        for loop in _outlines(tree):
            points = [tuple(point) for point in loop.tolist()]
            for a, b in zip(points, points[1:] + points[:1], strict=True):
                wall = pymunk.Segment(space.static_body, a, b, WALL_MM)
                wall.friction = scenario.friction
                space.add(wall)
        self._pusher = pymunk.Body(body_type=pymunk.Body.KINEMATIC)
        space.add(self._pusher)
        self._links: list[_Link] = []  # from the tip, like the rows of _poses (x, y, angle) and _springs
        self._springs = np.zeros((0, 3))  # stiffness, rest angle and radius, as last set
        self._twist = np.array(rotation_rad)
        self.inserted_mm = self._devices.each["shortest"].copy()
        self._poses = self._in_introducer(self.inserted_mm.max(keepdims=True) - LINK_MM / 2)
        self._track = self.nodes_mm = np.zeros((0, 3))  # the chain's nodes, and those as seen
        self.arc_mm = np.zeros(0)
        self.wall_force_n = self.tip_force_n = self._push_n = 0.0
        if scenario.start_branch:
            self._lay(scenario, inserted_mm)
        missing = inserted_mm - self.inserted_mm
        steps = int(missing.max() / LINK_MM) + 1
        for advance in [0 * missing, *[missing / steps] * steps, 0 * missing]:
            self._move(advance, np.zeros(2))

    def _lay(self, scenario: Scenario, inserted_mm: np.ndarray) -> None:
        """On the centreline of the start route, whose turns a chain that is fed in would miss."""
        self.inserted_mm = np.maximum(inserted_mm, self.inserted_mm)
        self.arc_mm = _chain_arc(self.inserted_mm.max())
        self._track = self.nodes_mm = scenario.along_start(self.arc_mm)
        self._poses = self._poses_along(self._track)
        for _ in range(SETTLING_STEPS):
            self._move(np.zeros(2), np.zeros(2))

    def _poses_along(self, nodes: np.ndarray) -> np.ndarray:
        links = np.diff(nodes[1:, :2], axis=0)[::-1]
        angles = np.unwrap(np.append(np.arctan2(links[:, 1], links[:, 0]), self._heading)[::-1])[:0:-1]
        return np.column_stack([nodes[:1:-1, :2] - links / 2, angles])

    def step(self, advance_mm: np.ndarray, rotate_rad: np.ndarray) -> None:
        self._moves.append(np.array([advance_mm, rotate_rad]))
        self._move(advance_mm, rotate_rad)

    def _move(self, advance_mm: np.ndarray, rotate_rad: np.ndarray) -> None:
        length = self.inserted_mm.max()
        longest = self._devices.each["longest"]
        if self._push_n > self._drive_force_n:
            longest = np.minimum(longest, length)
        inserted = np.minimum(np.maximum(self.inserted_mm + advance_mm, self._devices.each["shortest"]), longest)
        new_length = inserted.max()
        arc = _chain_arc(new_length)
        start = self._resize(len(arc) - 2, length)
        beam = kernels.composite_beam(self._devices, inserted, arc)
        twist = self._twist + rotate_rad
        self._tune(beam, twist)
        poses, forces = self._run(start, length, new_length)
        heading = np.column_stack([np.cos(poses[:, 2]), np.sin(poses[:, 2])])
        nodes = np.zeros((len(poses) + 2, 3))
        nodes[0, :2], nodes[1, :2] = self._entry, self._entry + arc[1] * self._direction
        # The joints give a little; rebuilding the chain from its angles keeps the length exact.
        nodes[2:, :2] = nodes[1, :2] + LINK_MM * np.cumsum(heading[::-1], axis=0)
        poses[:, :2] = nodes[:1:-1, :2] - LINK_MM / 2 * heading
        outside = self._devices.sections["radius"][0] - kernels.depths_along(self._walls, nodes).min()
        if not outside < MAX_PENETRATION_MM:
            if new_length >= length:
                return self._jam(length)
            # A jammed chain can always be drawn back along its own track.
            nodes = rows_at(self._track, self.arc_mm, arc)
            poses = self._poses_along(nodes)
        self._poses, self._track, self.inserted_mm, self.arc_mm = poses, nodes, inserted, arc
        self.nodes_mm = _foreshorten(nodes, arc, beam, twist)
        self._twist = twist
        # The links' mass is not the devices', so a knock against the wall is no force: the median drops it.
        self.wall_force_n, self.tip_force_n, self._push_n = (
            sorted(samples)[1] for samples in zip(*forces, strict=True)
        )

    def _resize(self, count: int, length: float) -> np.ndarray:
        """Add links in the introducer, or drop them there. Returns the poses of all."""
        had = len(self._links)
        while len(self._links) > count:
            link = self._links.pop()
            self._space.remove(*link.joints, link.shape, link.body)
        while len(self._links) < count:
            link = _Link()
            self._space.add(link.body, link.shape)
            if self._links:
                self._links[-1].join(self._space, link.body)
            self._links.append(link)
        if count != had:
            self._links[-1].join(self._space, self._pusher)
            self._records = self._find_records([*(link.body for link in self._links), self._pusher])
            self._springs = np.vstack([self._springs, np.zeros((count, 3))])[:count]
            self._springs[max(min(had, count) - 1, 0) :] = 0
        known = np.arange(len(self._poses), count)
        return np.vstack([self._poses[:count], self._in_introducer(length - (known + 0.5) * LINK_MM)])

    def _in_introducer(self, arc: np.ndarray) -> np.ndarray:
        return np.column_stack([self._entry + arc[:, None] * self._direction, np.full(len(arc), self._heading)])

    def _tune(self, beam: np.ndarray, twist: np.ndarray) -> None:
        """Set the springs that changed. A bend shows as its projection into the plane."""
        beam = beam[-2:0:-1]
        stiffness, rest = np.minimum(beam["stiffness"], STIFFEST * self._force_unit), beam["rest_moment"]
        wanted = np.column_stack([stiffness / self._force_unit, rest @ np.cos(twist) / stiffness, beam["radius"]])
        for i in np.flatnonzero((np.abs(wanted - self._springs) > 1e-3).any(axis=1)):
            link, (spring_rate, angle, radius) = self._links[i], wanted[i].tolist()
            link.spring.stiffness, link.spring.rest_angle = spring_rate, angle
            link.spring.damping = 0.2 * (spring_rate * MOMENT) ** 0.5
            link.shape.unsafe_set_radius(radius)
            self._springs[i] = wanted[i]

    def _run(
        self, start: np.ndarray, length: float, new_length: float
    ) -> tuple[np.ndarray, list[tuple[float, float, float]]]:
        advance, count = new_length - length, len(start)
        centres = length - (np.arange(count + 1) + 0.5) * LINK_MM
        poses = np.vstack([start, self._in_introducer(centres[-1:])])
        source = [kernels.source_arc(arc + advance, new_length, advance, 1.0) for arc in centres]
        angles = np.interp(source, centres[::-1], poses[::-1, 2])
        angles[-1] = self._heading
        heading = np.column_stack([np.cos(angles), np.sin(angles)])
        goal = np.cumsum(heading[::-1], axis=0)[::-1] - (heading + self._direction) / 2
        goal = np.column_stack([poses[-1, :2] + advance * self._direction + LINK_MM * goal, angles])
        motion = np.zeros((count + 2, 6))  # the body of the walls has a record too, and stays at rest
        motion[self._records] = np.column_stack([poses[:, 2], poses[:, :2], (goal - poses) / SUBSTEPS])
        bodies = batch.Buffer()
        bodies.set_float_buf(motion.ravel())
        batch.set_space_bodies(self._space, MOTION, bodies)
        forces = []
        for left in reversed(range(SUBSTEPS)):
            self._space.step(1.0)
            if left in FORCE_SAMPLES:
                forces.append(self._forces())
        bodies = batch.Buffer()
        batch.get_space_bodies(self._space, POSE, bodies)
        angle, x, y = np.frombuffer(bodies.float_buf()).reshape(-1, 3)[self._records[:-1]].T
        return np.column_stack([x, y, angle]), forces

    def _find_records(self, bodies: list[pymunk.Body]) -> list[int]:
        """Where each body comes in pymunk's batches, until one is added or removed."""
        ids = batch.Buffer()
        batch.get_space_bodies(self._space, batch.BodyFields.BODY_ID, ids)
        places = {body_id: place for place, body_id in enumerate(np.frombuffer(ids.int_buf(), np.uintp).tolist())}
        return [places[body.id] for body in bodies]

    def _jam(self, length: float) -> None:
        """Take a step back, and forget the solver's impulses with it. The drive slips."""
        self._resize(len(self._poses), length)
        for link, behind in zip(self._links, [*(link.body for link in self._links[1:]), self._pusher], strict=True):
            link.join(self._space, behind)
        self._springs[:] = 0
        self._push_n = 2 * self._drive_force_n

    def _forces(self) -> tuple[float, float, float]:
        """In newtons: the largest contact force, that on the tip, and the push at the entry."""
        contacts = batch.Buffer()
        fields = batch.ArbiterFields.TOTAL_IMPULSE | batch.ArbiterFields.POINT_A_1
        batch.get_space_arbiters(self._space, fields, contacts)
        rows = np.frombuffer(contacts.float_buf()).reshape(-1, 4).tolist()
        tip, (dx, dy) = self._links[0].body.local_to_world((LINK_MM / 2, 0)), self._direction.tolist()
        sizes = [(math.hypot(fx, fy), math.dist(at, tip) < LINK_MM / 2) for fx, fy, *at in rows]
        wall, on_tip = max(sizes, default=(0.0,))[0], sum(size for size, at_tip in sizes if at_tip)
        push = abs(sum(fx * dx + fy * dy for fx, fy, *_ in rows))
        return wall * self._force_unit, on_tip * self._force_unit, push * self._force_unit
