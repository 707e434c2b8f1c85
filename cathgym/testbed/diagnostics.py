"""Measuring a testbed: its camera, its tracking and, if allowed to move, each axis."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.envs.observation import FULL_MOVE
from cathgym.errors import UserError
from cathgym.physics.randomisation import TYPICAL
from cathgym.storage.settings import Settings, read_settings
from cathgym.testbed.drivers.robot import RobotStopped
from cathgym.testbed.env import CameraRobotEnv
from cathgym.testbed.supervisor import Supervisor

FORMAT_VERSION = 1
AXES = ("guidewire advance", "guidewire rotation", "catheter advance", "catheter rotation")
STROKE_MM, STEP_MM = 8.0, 1.0
STROKE_RAD, STEP_RAD = 7.2, 0.3
REST_STEPS = 4
LEAST_GAIN, LEAST_SWING_MM = 0.1, 1.0  # that count as motion
LEAD_SHARE = 0.9  # of the testbed's limit, which counts from where the tips are seen
LEEWAY_MM = 12.0  # the supervisor's, so that a gain from -1 to 3 is measured and not stopped


class Axis(Settings):
    name: str
    gain: float  # the tip's motion over the command; negative if reversed. One view cannot sign a rotation
    backlash: float  # mm or rad


class Findings(Settings):
    format_version: int = FORMAT_VERSION
    size_px: tuple[int, int]
    fps: float
    devices: int
    found: tuple[float, float]  # the share of frames, for guidewire and catheter
    jitter_mm: float
    view: str | None = None  # whether it fits the calibration
    latency_s: float | None = None  # from a command to its image
    lead_mm: float | None = None  # the limit, which a policy has to know
    axes: tuple[Axis, ...] = ()


def training_settings(path: Path) -> dict[str, Any]:
    """Environment settings with ranges around the measured values."""
    findings = read_settings(path, Findings, FORMAT_VERSION)
    if wrong := [axis for axis in findings.axes if not 0.25 <= axis.gain <= 4]:
        raise UserError(f"{path}: {wrong[0].name} has a gain of {wrong[0].gain}: correct robot.scales and check again")
    ranges = TYPICAL.model_dump()
    if findings.axes:
        gains = [axis.gain for axis in findings.axes]
        ranges["gain"] = (0.85 * min(gains), 1.15 * max(gains))
        for name, names in (("backlash_mm", AXES[::2]), ("backlash_rad", AXES[1::2])):
            axes = [axis for axis in findings.axes if axis.name in names]
            ranges[name] = (
                0.0,
                1.5 * max((axis.backlash for axis in axes), default=0.0) + ranges[name][1] / 4,
            )
    error = {"jitter_mm": findings.jitter_mm + 0.1, "point_jitter_mm": 0.1, "offset_mm": 0.5, "dropout": 0.03}
    noise = [error | {"latency_s": share * (findings.latency_s or 0.1)} for share in np.linspace(0.6, 1.4, 3).tolist()]
    settings = {"devices": findings.devices, "randomise": ranges, "noise": ["fitted", *noise]}
    return settings | ({"lead_mm": LEAD_SHARE * findings.lead_mm} if findings.lead_mm else {})


def _through_backlash(commands: np.ndarray, backlash: float) -> np.ndarray:
    position, out = commands[0], []
    for command in commands:
        position = min(max(position, command - backlash / 2), command + backlash / 2)
        out.append(position)
    return np.array(out)


class _Session:
    def __init__(self, env: Supervisor) -> None:
        self.env = env
        self.rig: CameraRobotEnv = env.unwrapped  # type: ignore[assignment]
        env.guard.leeway_mm, env.aiming = LEEWAY_MM, False
        self._entry_mm = self.rig.calibration.to_mm(env.reset(seed=0)[1]["entry_px"])

    def step(self, axis: int = 0, amount: float = 0.0) -> dict[str, Any]:
        action = np.zeros(2 * self.rig.devices)
        action[axis] = amount / FULL_MOVE[axis]
        info = self.env.step(action)[4]
        if info["stop_reason"]:
            raise RobotStopped(info["stop_reason"])
        return info

    def sweep(self, axis: int, stroke: float, size: float) -> tuple[np.ndarray, np.ndarray]:
        """Out and back, with a rest after each small move, so that latency cannot pass for backlash."""
        self.env.guard.forget()
        self.env.reset(seed=0)
        commanded, commands, points = 0.0, [], []
        for way in (1, -1):
            for _ in range(round(stroke / size)):
                while self.env.guard.pause.reason:
                    self.step()
                for amount in (way * size, 0, 0):
                    info = self.step(axis, amount)
                    commanded += info["applied_action"][axis] * FULL_MOVE[axis]
                if info["found"][axis // 2 if axis % 2 == 0 else 0]:
                    commands.append(commanded)
                    points.append(info["points_mm"])
        if len(commands) < stroke / size:
            raise UserError(
                f"the tip was not found while checking the {AXES[axis]}: put the wire 20 mm out of the catheter"
            )
        return np.array(commands), np.array(points)

    def advance(self, axis: int) -> Axis:
        commands, points = self.sweep(axis, STROKE_MM, STEP_MM)
        tips = points[:, axis // 2, 0]
        # A bent tip travels along its shaft, not where it points.
        outward = tips.mean(axis=0) - self._entry_mm
        way = np.linalg.svd(tips - tips.mean(axis=0))[2][0]
        travel = tips @ way * np.sign(way @ outward)
        fits = [(np.polyfit(_through_backlash(commands, b), travel, 1, full=True), b) for b in np.arange(0, 4, 0.05)]
        (line, *_), backlash = min(fits, key=lambda fit: fit[0][1].sum())
        if abs(line[0]) < LEAST_GAIN:
            raise RobotStopped(f"the {AXES[axis]} did not move its tip: check the drive, and robot.axes")
        return Axis(name=AXES[axis], gain=round(line[0], 3), backlash=round(backlash, 2))

    def rotation(self, axis: int) -> Axis | None:
        """The wire's tip swings from side to side once a turn, unless the device is straight."""
        commands, points = self.sweep(axis, STROKE_RAD, STEP_RAD)
        tips = points[:, 0, 0] - points[:, 0, 0].mean(axis=0)
        swing = tips @ np.linalg.svd(tips)[2][0]
        if np.ptp(swing) < LEAST_SWING_MM:
            return None
        fits = []
        for backlash in np.arange(0, 1, 0.02):
            for gain in np.arange(0.4, 2.5, 0.02):
                turned = gain * _through_backlash(commands, backlash)
                basis = np.column_stack([np.ones_like(turned), np.cos(turned), np.sin(turned)])
                fits.append((np.linalg.lstsq(basis, swing)[1].sum(), gain, backlash))
        _, gain, backlash = min(fits)
        return Axis(name=AXES[axis], gain=round(gain, 3), backlash=round(backlash, 2))

    def latency(self) -> float | None:
        """How long after the middle of a steady move the tip is seen at its middle."""
        self.env.guard.forget()
        self.env.reset(seed=0)
        delays = []
        for way in (1, -1, 1, -1):
            moments, tips, commands = [], [], []
            for amount in [0] + [way * STROKE_MM / 4] * 4 + [0] * REST_STEPS:
                sent = self.rig.clock.monotonic()
                info = self.step(0, amount)
                commands.append((sent + self.rig.period_s / 2, abs(info["applied_action"][0])))
                moments.append(self.rig.frame_arrived)
                tips.append(info["points_mm"][0, 0])
            travel = np.maximum.accumulate(np.linalg.norm(np.subtract(tips, tips[0]), axis=1))
            times, sizes = np.transpose(commands)
            if sizes.any():  # a limit may have held it back
                delays.append(np.interp(travel[-1] / 2, travel, moments) - np.average(times, weights=sizes))
        return round(max(float(np.median(delays)), 0), 3) if delays else None


def check_testbed(env: Supervisor, move: bool, say: Callable[[str], None] = lambda message: None) -> Findings:
    session = _Session(env)
    rig = session.rig
    assert rig.camera is not None
    if rig.stop_reason:
        raise RobotStopped(rig.stop_reason)
    tracked, seen = env.get_wrapper_attr("tracker"), []
    for _ in range(15):  # through the tracker alone: a device that is not found is a finding, not a fault
        now = rig.clock.monotonic()
        if not (frame := rig.camera.after(now + 0.1, now + 2)):
            raise UserError("the check stopped: the camera sends no frames")
        seen.append(tracked.update(image := frame[0]))
    found = np.array([result.found for result in seen])
    tips = rig.calibration.to_mm(np.array([result.points_px[0, 0] for result in seen]))[found[:, 0]]
    findings: dict[str, Any] = {
        "size_px": rig.calibration.size_px,
        "fps": round(1 / rig.camera.period_s, 1),
        "devices": rig.devices,
        "lead_mm": rig.limits.lead_mm if rig.devices == 2 else None,
        "found": found.mean(axis=0).round(2).tolist(),
        "view": env.guard.describe_view(image),
        "jitter_mm": round(float(tips.std(axis=0).mean()), 3) if len(tips) else 0.0,
    }
    if move:
        findings["axes"] = axes = []
        for index, name in enumerate(AXES[: 2 * rig.devices]):
            say(f"moving the {name}")
            if axis := (session.rotation if index % 2 else session.advance)(index):
                axes.append(axis)
            else:
                say(f"note: the {name} was not measured: its tip is straight, or its drive does not turn it")
        findings["latency_s"] = session.latency()
    return Findings.model_validate(findings)
