"""The simulated environment: a thin loop over an engine, a task and a scene."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from cathgym import RENDER_METADATA
from cathgym.envs.actions import within_lead
from cathgym.envs.lease import Lease
from cathgym.envs.noise import NoisyTracker, draw_model, load_noise
from cathgym.envs.observation import CONTROL_HZ, FULL_MOVE, POINT_SPACING_MM, ObservationBuilder
from cathgym.envs.options import checked_options, tracking_defaults
from cathgym.envs.task import REWARD_TERMS, Task
from cathgym.envs.view.motion import Motion, motion_settings
from cathgym.envs.view.table import Table
from cathgym.errors import UserError
from cathgym.imaging.degradation import Degradation
from cathgym.imaging.viewport import Framing, entry_in_view
from cathgym.physics.centreline import sample_curve, tip_points
from cathgym.physics.engine import Engine
from cathgym.physics.factory import make_engine
from cathgym.physics.randomisation import TYPICAL, Drive, Randomisation
from cathgym.physics.user_engine import UserEngine
from cathgym.scenarios import Cohort, Device
from cathgym.scenarios.cohort import Member, Split
from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.scenarios.phases import PhaseName
from cathgym.storage.settings import check_choice, validated
from cathgym.trackers.types import TrackResult

if TYPE_CHECKING:
    from cathgym.envs.scene import Scene
    from cathgym.envs.view.lookout import Lookout
    from cathgym.imaging.backgrounds import Background

OBSERVATIONS = ("tracked", "true", "noisy", "frames")
START_SPREAD_MM = 3.0
MAX_SHAPE_POINTS = 4096
IMAGINGS = {"fluoro": 1, "camera": 3}  # and their channels


class SimulatedEnv(gym.Env[np.ndarray, np.ndarray]):
    """Observes true points, noisy points or frames. `docs/environments.md` has the tables."""

    metadata = RENDER_METADATA

    def __init__(
        self,
        *,
        scenario: Member | Sequence[Member] = "phantom",
        phase: PhaseName | None = None,
        guidewire: str | dict[str, Any] | Device | None = None,
        catheter: str | dict[str, Any] | Device | None = None,
        engine: str | Engine | type | None = None,
        observation: str = "true",
        imaging: str = "fluoro",
        noise: str | dict[str, Any] | list[Any] | None = None,
        roadmap: bool = False,
        devices: int = 2,
        degrade: dict[str, float] | None = None,
        backgrounds: str | Path | None = None,
        motion: bool | dict[str, Any] = False,
        frame_size: int | list[int] | None = None,
        mm_per_px: float | None = None,
        point_spacing_mm: float = POINT_SPACING_MM,
        randomise: bool | dict[str, Any] = False,
        lead_mm: float | None = None,
        anatomies: Split = "train",
        shape_points: int = 0,
        render_mode: str | None = None,
    ) -> None:
        check_choice("observation", observation, ("true", "noisy", "frames"))
        check_choice("imaging", imaging, tuple(IMAGINGS))
        check_choice("anatomies", anatomies, ("train", "test"))
        if not 0 < point_spacing_mm <= 20:
            raise UserError(f"point_spacing_mm must be above 0 and at most 20, not {point_spacing_mm}")
        if not isinstance(shape_points, int) or not (shape_points == 0 or 2 <= shape_points <= MAX_SHAPE_POINTS):
            raise UserError(f"shape_points must be 0, or from 2 to {MAX_SHAPE_POINTS}, not {shape_points!r}")
        if lead_mm is not None and not (devices == 2 and isinstance(lead_mm, int | float) and lead_mm > 0):
            raise UserError(f"lead_mm is a positive number, for two devices; not {lead_mm!r}, for {devices}")
        if noise is not None and observation != "noisy":
            raise UserError("noise= applies only with observation='noisy'")
        self._noise_models = load_noise("fitted" if noise is None else noise) if observation == "noisy" else []
        if devices == 1:  # there is no catheter to take the wire for
            alone = {"swaps": 0.0, "taken_for_sheathed": 0.0}
            self._noise_models = [model.model_copy(update=alone) for model in self._noise_models]
        self._degrade = validated(Degradation, degrade or {}, "degrade")
        self._motion_settings = motion_settings(motion)
        self._backgrounds = () if backgrounds is None else _backgrounds(backgrounds, imaging, anatomies)
        self._randomisation = TYPICAL if randomise is True else validated(Randomisation, randomise or {}, "randomise")
        self._randomised, self._lead_mm = bool(randomise), lead_mm
        self.cohort = Cohort(scenario, anatomies, phase, guidewire, catheter)
        if devices == 1 and any(member.goal.device == "catheter" for member in self.cohort.members.values()):
            raise UserError("devices=1 is a lone guidewire, and here the catheter must reach the target")
        self._nominal = self.scenario = next(iter(self.cohort.members.values()))
        self.engine_name, self._engine = _lease_engine(engine, self.cohort)
        self.imaging, self.render_mode, self.point_spacing_mm = imaging, render_mode, float(point_spacing_mm)
        self._framing = Framing(self.cohort.members, frame_size, mm_per_px)
        self.viewport = self._framing.viewport(self.scenario)
        self._lookout: Lookout | None = None
        self._frames = observation == "frames"
        self._builder = ObservationBuilder(2 * devices, roadmap, devices)
        self.roadmap, self.devices = roadmap, devices
        self.tracking_defaults = tracking_defaults(roadmap, devices, self.point_spacing_mm)
        self.tracking_defaults["pans"] = self._framing.pans
        self._shape_shares = np.linspace(1, 0, shape_points)  # of each inserted length, from the tip
        self.layout = self._builder.layout
        self.action_space = Box(-1, 1, (2 * devices,), np.float32)
        image_space = Box(0, 255, (*self.viewport.shape, IMAGINGS[imaging]), np.uint8)
        self.observation_space = image_space if self._frames else self._builder.space

    @property
    def engine(self) -> Engine:
        return self._engine.value

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        options = checked_options(options, ("target", "scenario"))
        super().reset(seed=seed)
        # Separate streams keep one seed the same episode in every observation mode.
        anatomy_seed, self._imaging_seed, mechanics_seed, noise_seed = self.np_random.integers(2**63, size=4)
        rng = np.random.default_rng(anatomy_seed)
        member = options["scenario"] if "scenario" in options else self.cohort.choose(anatomy_seed)
        scenario = self.cohort.scenario(member, rng)
        starts = [min(d.start_mm + rng.uniform(-1, 1) * START_SPREAD_MM, d.length_mm) for d in scenario.devices]
        if self.devices == 1:  # the catheter stays in the entry, as an introducer
            starts[1] = MIN_INSERTION_MM
        rotations = rng.uniform(0, 2 * np.pi, 2)
        target = scenario.choose_target(options.get("target"), rng)
        if scenario is not self._nominal:
            self.viewport = self._framing.viewport(scenario)
        self.scenario = self._nominal = scenario
        if self._randomised:
            mechanics = np.random.default_rng(mechanics_seed)
            self.scenario = self._randomisation.vary(scenario, mechanics)
            self._drive = Drive(self._randomisation, mechanics)
        self._engine.take().reset(self.scenario, np.array(starts), rotations)
        self._view_rotation = scenario.view.rotation
        self._start_view(target)
        self._scene: Scene | None = None
        self._frame: np.ndarray | None = None
        self._steps = 0
        self.task = Task(scenario, target, self._locate())
        if self._noise_models:
            errors = np.random.default_rng(noise_seed)
            self._noise = NoisyTracker(draw_model(self._noise_models, errors), errors)
        info = self._info(False, (0.0, 0.0, 0.0, 0.0))
        if self._frames:
            self._route_mm = self.task.route_mm()
            return self._observe_frame(info, np.zeros(2 * self.devices))
        entry_mm = self.viewport.calibration.to_mm(self.entry_px)
        route_mm = self.task.route_mm() if self.roadmap else None
        observation = self._builder.reset(*self._sense(info), entry_mm, self.task.target_mm, route_mm)
        info["points_mm"] = self._builder.points_mm
        return observation, info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, float)
        if action.shape != self.action_space.shape or not abs(action.sum()) < np.inf:
            raise UserError(f"an action is {2 * self.devices} finite numbers, not {action.tolist()}")
        action = np.minimum(np.maximum(action, -1.0), 1.0)
        if self._lead_mm:
            wire_mm, catheter_mm = self.engine.inserted_mm.tolist()
            action[::2] = within_lead(action[::2], (self._lead_mm - wire_mm + catheter_mm) / FULL_MOVE[0])
        move = FULL_MOVE * (action if self.devices == 2 else np.append(action, (0, 0)))
        if self._randomised:
            move = self._drive.transmit(move)
        self._steps += 1
        if self._table:
            self._pan(self._table)
        if self._motion:
            self._motion.set_time(self._steps / CONTROL_HZ)
        arrived, terms = self.move(move)
        info = self._info(arrived, terms)
        if self._frames:
            observation, info = self._observe_frame(info, action)
        else:
            observation = self._builder.step(*self._sense(info), action, 1 / CONTROL_HZ)
            info["points_mm"] = self._builder.points_mm
        return observation, sum(terms), arrived, not arrived and self._steps >= self.scenario.max_steps, info

    def move(self, move: np.ndarray) -> tuple[bool, tuple[float, ...]]:
        """Move the devices by mm and rad, in the action's order. Returns arrival and the reward's terms."""
        engine = self.engine
        engine.step(move[::2].copy(), move[1::2].copy())
        self._frame = None
        return self.task.judge(self._locate(), engine.wall_force_n, engine.tip_force_n)

    def report_tips(self, tips_mm: np.ndarray) -> None:
        """Where the tips were observed in this step's frame, for a view that pans: (2, 2), with NaN for a lost one."""
        self._unwatched = False
        if self._table:
            self._table.observe(tips_mm)

    @property
    def entry_px(self) -> np.ndarray:
        """Where the devices come into the present view."""
        return (self._table.entry_px if self._table else self._entry_px).copy()

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        if self.render_mode is None:
            return None
        from cathgym.trackers.io.overlay import draw_overlay

        to_px = self.viewport.calibration.to_px
        found = np.array([not self._sheathed, True])
        truth = TrackResult(to_px(self._moved_mm), found, np.ones(2), self._sheathed)
        return draw_overlay(self.frame(), truth, to_px(self.task.target_mm))

    def close(self) -> None:
        self._engine.release()

    @property
    def scene(self) -> "Scene":
        if self._scene is None:
            from cathgym.envs.scene import Scene  # state-only runs never load OpenCV

            rng = np.random.default_rng(self._imaging_seed)
            looks = self.imaging, rng, self._degrade, self._backgrounds
            self._scene = Scene(self.scenario, self.viewport, *looks, self._motion)
        return self._scene

    def frame(self) -> np.ndarray:
        """This step's image, rendered once."""
        if self._frame is None:
            self._frame = self.scene.expose(self.engine)
        return self._frame

    def _start_view(self, target: int) -> None:
        scenario, viewport, settings = self.scenario, self.viewport, self._motion_settings
        self._table = Table(viewport, scenario, target) if viewport.pans else None
        if not viewport.pans:
            self._entry_px = entry_in_view(scenario, viewport.calibration, viewport.shape)
        self._unwatched = self._frames  # until a wrapper reports the tips
        if self._lookout:
            self._lookout.tracker.reset()
        # A stream of its own leaves the rest of the seed's episode as it is without motion.
        self._motion = Motion(settings, scenario, np.random.default_rng([self._imaging_seed, 1])) if settings else None

    def _pan(self, table: Table) -> None:
        if not self._unwatched:
            table.step()
            return
        from cathgym.envs.view.lookout import Lookout

        self._lookout = self._lookout or Lookout(self.tracking_defaults)
        self._lookout.steer(self.frame(), self.viewport, table, self.scenario.guidewire.diameter_mm)

    def _locate(self) -> np.ndarray:
        engine = self.engine
        inserted_mm = engine.inserted_mm
        self._points_mm, tips_mm = tip_points(
            engine.nodes_mm, engine.arc_mm, inserted_mm, self._view_rotation, self.point_spacing_mm
        )
        self._sheathed = bool(inserted_mm[0] <= inserted_mm[1])
        return tips_mm

    def _info(self, arrived: bool, terms: tuple[float, ...]) -> dict[str, Any]:
        self._moved_mm = self._motion.moved(self._points_mm) if self._motion else self._points_mm
        engine, seen = self.engine, self._moved_mm.copy()
        if self._sheathed:
            seen[0] = seen[1]
        info = {
            "is_success": arrived,
            "true_points_mm": self._moved_mm.copy(),
            "points_mm": seen,
            "found": np.array((not self._sheathed, True)),
            "sheathed": self._sheathed,
            "target_mm": self.task.target_mm.copy(),
            "wall_force_n": engine.wall_force_n,
            "tip_force_n": engine.tip_force_n,
        }
        info.update(zip(REWARD_TERMS, terms, strict=True))
        if self._motion:
            info["motion_mm"] = self._moved_mm[:, 0] - self._points_mm[:, 0]
        if len(self._shape_shares):
            at_mm = np.outer(engine.inserted_mm, self._shape_shares).ravel()
            info["shape_mm"] = sample_curve(engine.nodes_mm, engine.arc_mm, at_mm).reshape(2, -1, 3)
            info["inserted_mm"] = engine.inserted_mm.copy()
        return info

    def _sense(self, info: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """What a tracker would report, in place of one."""
        points_mm, found = info["points_mm"], info["found"]
        left, top, right, bottom = self.viewport.edges_mm
        wire_seen, catheter_seen = (left <= x <= right and top <= y <= bottom for x, y in points_mm[:, 0].tolist())
        if self._noise_models:
            points_mm, found = self._noise(points_mm, found)
        if not wire_seen or not (catheter_seen or found[0]):  # a wire that is not found has the catheter's points
            points_mm[0], found[0] = np.nan, False
        if not catheter_seen or self.devices == 1:
            points_mm[1], found[1] = np.nan, False
        info["found"] = found
        self.report_tips(points_mm[:, 0])
        return points_mm, found

    def _observe_frame(self, info: dict[str, Any], applied: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        if self._lead_mm:
            info["applied_action"] = applied
        calibration = self.viewport.calibration
        info["calibration"], info["entry_px"] = calibration.matrix.copy(), self.entry_px
        info["target_px"], info["route_mm"] = calibration.to_px(self.task.target_mm), self._route_mm.copy()
        if self._framing.pans:  # a close view, which the tracker would shrink to suit a thicker wire
            info["guidewire_mm"] = self.scenario.guidewire.diameter_mm
        info["time_s"] = self._steps / CONTROL_HZ
        return self.frame().copy(), info


def _lease_engine(wanted: str | Engine | type | None, cohort: Cohort) -> tuple[str, Lease[Engine]]:
    """One engine serves the whole cohort, so that its members differ only in anatomy."""
    if wanted is None:
        wanted = "pymunk" if cohort.is_flat else "rod"
    if wanted == "pymunk" and not cohort.is_flat:
        name = next(name for name, scenario in cohort.members.items() if not scenario.is_flat)
        raise UserError(f"engine='pymunk' needs a flat scenario (z = 0), and {name!r} is not: use engine='rod'")
    engine = make_engine(wanted)
    if isinstance(engine, UserEngine):
        return engine.name, Lease("engine", engine, engine.engine)
    return str(wanted), Lease("engine", engine, engine)


def _backgrounds(folder: str | Path, imaging: str, split: Split) -> Sequence["Background"]:
    from cathgym.imaging.backgrounds import list_backgrounds

    if imaging != "fluoro":
        raise UserError(f"backgrounds= are X-ray pictures, so they apply only with imaging='fluoro', not {imaging!r}")
    return (split == "test" and list_backgrounds(folder, held_out=True)) or list_backgrounds(folder)


def make_simulated(
    *,
    observation: str = "tracked",
    segmenter: Any = None,
    tracker: Any = None,
    expect: str | None = None,
    **settings: Any,
) -> gym.Env:
    check_choice("observation", observation, OBSERVATIONS)
    tracking = {"segmenter": segmenter, "tracker": tracker, "expect": expect}
    tracking = {name: value for name, value in tracking.items() if value is not None and value != "bundled"}
    if observation != "tracked":
        if tracking:
            raise UserError(f"{next(iter(tracking))}= applies only with observation='tracked', not {observation!r}")
        return SimulatedEnv(observation=observation, **settings)
    from cathgym.envs.wrapper import TrackedObservation

    return TrackedObservation(SimulatedEnv(observation="frames", **settings), **tracking)


make_simulated.metadata = RENDER_METADATA  # type: ignore[attr-defined]
