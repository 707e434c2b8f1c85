"""A navigation problem as data: vessels, targets, devices and the view."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from numbers import Real
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.spatial import KDTree

from cathgym.errors import UserError
from cathgym.scenarios.devices import DEFAULT_CATHETER, DEFAULT_GUIDEWIRE, Device
from cathgym.scenarios.tree import VesselTree, rows_at
from cathgym.storage.settings import Settings

ALIKE_MM = 4.0  # between centrelines, as when one is imported from a picture of the other
DRIVE_FORCE_N = 3.0
Vector = tuple[float, float, float]


class Target(Settings):
    """A stretch of a branch, measured from its start, along which targets are drawn."""

    branch: str
    from_mm: float = Field(ge=0)
    to_mm: float = Field(ge=0)


class View(Settings):
    """A parallel projection. With no angles the image shows x to the right and y down."""

    primary_deg: float = 0.0  # about the image's vertical, as a C-arm's LAO
    secondary_deg: float = 0.0  # about its horizontal, as cranial
    box_mm: tuple[float, float, float, float] | None = None  # left, top, right, bottom; fitted if absent
    field_mm: float | None = Field(default=None, ge=20, le=1000)  # the side of a view that pans, in place of the box

    @property
    def rotation(self) -> np.ndarray:
        """Rows: the image's x, its y, and depth."""
        return _rotation(self.primary_deg, self.secondary_deg)


class Goal(Settings):
    """Whose tip must reach the target, and how nearly."""

    device: Literal["guidewire", "catheter"] = "guidewire"
    within_mm: float = Field(default=5.0, gt=0, le=50)

    @property
    def index(self) -> int:
        """In pairs that are ordered guidewire, catheter."""
        return int(self.device == "catheter")


class SourceFrame(Settings):
    """Where an imported scenario lies in the file that it came from. Only an export reads it."""

    origin_mm: Vector
    axes: tuple[Vector, Vector, Vector]  # the scenario's x, y and z


@lru_cache(maxsize=256)  # by the angles, since a value kept on the view would outlive `model_copy`
def _rotation(primary_deg: float, secondary_deg: float) -> np.ndarray:
    a, b = np.radians([primary_deg, secondary_deg])
    swing = np.array([[np.cos(a), 0, np.sin(a)], [0, 1, 0], [-np.sin(a), 0, np.cos(a)]])
    return np.array([[1, 0, 0], [0, np.cos(b), np.sin(b)], [0, -np.sin(b), np.cos(b)]]) @ swing


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    tree: VesselTree
    targets: tuple[Target, ...]
    guidewire: Device = field(default_factory=DEFAULT_GUIDEWIRE.in_sections)
    catheter: Device = field(default_factory=DEFAULT_CATHETER.in_sections)
    view: View = field(default_factory=View)
    friction: float = 0.1
    max_steps: int = 200
    source: SourceFrame | None = None
    goal: Goal = field(default_factory=Goal)
    heart_mm: Vector | None = None  # breathing and heartbeat are strongest near it; by default, the widest vessel
    start_branch: str | None = None  # at reset the devices lie on the way to its end; by default, in the first branch
    drive_force_n: float = DRIVE_FORCE_N  # pushed harder than this, the drive slips

    def __post_init__(self) -> None:
        if not self.targets:
            raise UserError(f"scenario {self.name!r} has no targets")
        if self.catheter.diameter_mm <= self.guidewire.diameter_mm:
            raise UserError(
                f"the catheter must be wider than the guidewire inside it, and they are {self.catheter.diameter_mm:g} "
                f"and {self.guidewire.diameter_mm:g} mm: change the other one too"
            )
        if self.start_branch not in (None, *self.tree.spans):
            raise UserError(f"start_branch {self.start_branch!r} is not one of {', '.join(self.tree.spans)}")
        self._check_start("guidewire", self.guidewire)
        self._check_start("catheter", self.catheter)
        for target in self.targets:
            self._check_reach(target.branch, int(self.target_nodes(target)[-1]))

    def _check_start(self, role: str, device: Device) -> None:
        way_mm = self.tree.depth_mm[self.start_route]
        if device.start_mm > device.length_mm:
            raise UserError(f"the {role} starts {device.start_mm:.0f} mm in, but its length_mm is {device.length_mm:g}")
        if device.start_mm > way_mm[-1]:
            branch = self.start_branch or self.tree.branches[0].name
            raise UserError(
                f"the {role}'s start_mm of {device.start_mm:g} is past the end of {branch!r}, "
                f"{way_mm[-1]:.0f} mm from the entry: name a farther start_branch"
            )
        if self.start_branch and not self._fits(device, self.start_route[way_mm <= device.start_mm], device.start_mm):
            raise UserError(f"the {device.diameter_mm:g} mm {role} is wider than the way to its start")

    def _check_reach(self, branch: str, node: int) -> None:
        name, device, depth_mm = self.goal.device, self.devices[self.goal.index], self.tree.depth_mm[node]
        if depth_mm > device.length_mm:
            raise UserError(
                f"the target in {branch!r} lies {depth_mm:.0f} mm from the entry, out of reach of a "
                f"{device.length_mm:.0f} mm {name}: lengthen it or move the target"
            )
        if not self._fits(device, self.tree.route(node), depth_mm):
            narrowest_mm = 2 * self.tree.nodes_mm[self.tree.route(node), 3].min()
            raise UserError(
                f"the target in {branch!r} is out of reach: the {device.diameter_mm:g} mm {name} is wider than the "
                f"way, which narrows to {narrowest_mm:.2f} mm"
            )

    def _fits(self, device: Device, route: np.ndarray, inserted_mm: float) -> bool:
        widths_mm = device.diameter_at(inserted_mm - self.tree.depth_mm[route])
        return bool((2 * self.tree.nodes_mm[route, 3] > widths_mm).all())

    @cached_property
    def start_route(self) -> np.ndarray:
        """The nodes along which the devices lie at reset, each as far as its `start_mm`."""
        return self.tree.route(self.tree.spans[self.start_branch or self.tree.branches[0].name].stop - 1)

    def along_start(self, depths_mm: np.ndarray) -> np.ndarray:
        """The points of the start route at these lengths from the entry."""
        route = self.start_route
        return rows_at(self.tree.nodes_mm[route, :3], self.tree.depth_mm[route], depths_mm)

    @property
    def devices(self) -> tuple[Device, Device]:
        return self.guidewire, self.catheter

    @property
    def is_flat(self) -> bool:
        return not self.tree.nodes_mm[:, 2].any()

    def looks_like(self, other: "Scenario") -> bool:
        """Whether both show the same centrelines."""
        ours, theirs = (each.project(each.tree.nodes_mm)[:, :2] for each in (self, other))
        pairs = (ours, theirs), (theirs, ours)
        return all(KDTree(those).query(these)[0].max() <= ALIKE_MM for these, those in pairs)

    def target_nodes(self, target: Target) -> np.ndarray:
        if target.branch not in self.tree.spans:
            raise UserError(f"target branch {target.branch!r} is not one of {', '.join(self.tree.spans)}")
        span = self.tree.spans[target.branch]
        along = self.tree.along_mm[span]
        if not target.from_mm <= target.to_mm <= along[-1] + 0.5:
            where = f"from {target.from_mm:g} to" if target.from_mm != target.to_mm else "at"
            raise UserError(
                f"the target {where} {target.to_mm:g} mm does not lie along "
                f"{target.branch!r}, which is {along[-1]:.1f} mm long"
            )
        first, last = (int(np.abs(along - at).argmin()) for at in (target.from_mm, target.to_mm))
        return np.arange(first, last + 1) + span.start

    def node_at(self, branch: str, along_mm: float) -> int:
        """The node for a target that the user names."""
        if not 0 <= along_mm < np.inf:
            raise UserError(f"a target lies 0 mm or more along its branch, not {along_mm:g}")
        node = int(self.target_nodes(Target(branch=branch, from_mm=along_mm, to_mm=along_mm))[0])
        self._check_reach(branch, node)
        return node

    def choose_target(self, wanted: object, rng: np.random.Generator) -> int:
        """The node for the `target` option of `reset`: a branch and the mm along it, or None to draw one."""
        match wanted:
            case None:
                return self.draw_target(rng)
            case (str(branch), Real() as along_mm):
                try:
                    return self.node_at(branch, float(along_mm))
                except UserError as error:
                    raise UserError(f"in scenario {self.name!r}, {error}") from None
        raise UserError(f"target is a branch and the mm along it, such as ('left carotid', 40), not {wanted!r:.60}")

    def draw_target(self, rng: np.random.Generator) -> int:
        """A node: each stretch is as likely as another, and each place along it."""
        nodes = self.target_nodes(self.targets[rng.integers(len(self.targets))])
        return int(nodes[rng.integers(len(nodes))])

    @cached_property
    def box_mm(self) -> tuple[float, float, float, float]:
        """What the view must hold: the vessels from the starting tips to every target, with a margin."""
        if self.view.box_mm:
            return self.view.box_mm
        nodes = np.concatenate([self.tree.route(int(self.target_nodes(t)[-1])) for t in self.targets])
        nodes = nodes[self.tree.depth_mm[nodes] >= min(d.start_mm for d in self.devices) - 25]
        points, margin = self.project(self.tree.nodes_mm[nodes])[:, :2], self.tree.nodes_mm[nodes, 3:] + 12
        (left, top), (right, bottom) = (points - margin).min(axis=0), (points + margin).max(axis=0)
        return float(left), float(top), float(right), float(bottom)

    def project(self, points_mm: np.ndarray) -> np.ndarray:
        """Points in the viewing plane, with depth as a third column."""
        return points_mm[..., :3] @ self.view.rotation.T

    def in_source(self, points_mm: np.ndarray) -> np.ndarray:
        """Points where they lay in the file that the scenario was imported from."""
        points = points_mm[..., :3]
        return points if self.source is None else points @ np.array(self.source.axes) + self.source.origin_mm
