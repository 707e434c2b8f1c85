"""A testbed's TOML file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cathgym.errors import UserError
from cathgym.storage.settings import Settings, read_settings
from cathgym.user_code import is_code

FORMAT_VERSION = 1


class CameraSettings(Settings):
    source: str | int  # a camera's number or device, or a stream's URL
    fps: PositiveFloat | None = None


class RobotSettings(Settings):
    driver: Literal["dry-run", "grbl", "cathsim"] = "dry-run"
    port: str | None = None
    baud: PositiveInt = 115200
    boot_s: PositiveFloat = 4.0  # of silence after the port opens, which restarts an Arduino
    unlock: bool = False  # whether to clear Grbl's alarm when the port opens
    devices: Literal[1, 2] = 2
    # The rest are in the order of the action: guidewire advance and rotation, then the catheter's.
    axes: Annotated[str, Field(pattern="^[XYZABCUVW]{2,4}$")] = "XYZA"
    scales: tuple[float, ...] = (
        1.0,
        1.0,
        1.0,
        1.0,
    )  # the controller's units in one mm or rad; negative reverses


class Limits(Settings):
    speed_mm_s: PositiveFloat = 20.0
    rotation_rad_s: PositiveFloat = 3.14
    insertion_mm: PositiveFloat | None = None  # from the entry; by default 30 mm past the deepest target
    lead_mm: PositiveFloat = 150.0  # of the guidewire over the catheter
    lost_s: NonNegativeFloat = 0.8
    stale_s: PositiveFloat = 0.5
    frozen_s: PositiveFloat = 0.5
    silent_s: PositiveFloat = 0.5
    stall_mm: PositiveFloat = 20.0  # driven without moving the tip
    late_s: PositiveFloat = 0.5  # from a move to its image
    view_mm: PositiveFloat = 1.5  # that the phantom may shift in the image


class TestbedConfig(Settings):
    __test__ = False  # not for pytest to collect

    format_version: int
    camera: CameraSettings
    calibration: str
    robot: RobotSettings = RobotSettings()
    limits: Limits = Limits()
    scenario: str = "phantom"
    segmenter: str = "bundled"
    tip: tuple[float, float] | None = None  # the tracker's hints, in the camera's pixels
    roi: tuple[float, float, float, float] | None = None
    expect: str | None = None
    recordings: str = "recordings"
    slowdown: float = Field(default=1.0, ge=1, le=100)  # each of the policy's steps takes this many times as long


def read_config(path: str | Path) -> TestbedConfig:
    """With the files that it names made relative to it."""
    config, folder = read_settings(Path(path), TestbedConfig, FORMAT_VERSION), Path(path).parent
    robot, size = config.robot, 2 * config.robot.devices
    if len(set(robot.axes[:size])) < size or len(robot.scales) < size or 0 in robot.scales[:size]:
        raise UserError(f"{path}: robot.axes and robot.scales each need {size} entries: different letters, and no zero")
    if robot.driver != "dry-run" and not robot.port:
        raise UserError(f"{path}: robot.port is missing, such as /dev/ttyUSB0 or COM3")
    if robot.driver == "cathsim" and robot.devices != 1:
        raise UserError(f"{path}: CathSim's robot drives one device: set robot.devices = 1")
    if is_code(config.segmenter):
        raise UserError(f"{path}: a stored file never runs code, so give that segmenter with --segmenter")
    located = {name: str(folder / getattr(config, name)) for name in ("calibration", "recordings")}
    located |= {
        name: str(file) for name in ("scenario", "segmenter") if (file := folder / getattr(config, name)).exists()
    }
    return config.model_copy(update=located)
