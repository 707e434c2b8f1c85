"""Worse pictures than the bench's, for finding where tracking fails."""

from pydantic import Field

from cathgym.storage.settings import Settings


class Degradation(Settings):
    dose: float = Field(default=1.0, gt=0, le=100)  # noise grows as one over its root
    contrast: float = Field(default=1.0, ge=0, le=10)  # of the devices
    occlusion: float = Field(default=0.0, ge=0, le=1)  # the share of the frame behind opaque patches
    resolution: float = Field(default=1.0, ge=0.05, le=1)  # of the sensor, against the frame's
