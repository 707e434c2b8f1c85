"""What a training run does, and the tuned defaults."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cathgym.agents.evaluation.episodes import without_tracking
from cathgym.agents.policies import Features, policy_folder
from cathgym.storage.settings import Settings

DEFAULT_STEPS = {"CathTrack-Phantom-v0": 1_200_000, "CathTrack-Arch-v0": 1_500_000, "CathTrack-Stroke-v0": 3_000_000}
SLOW_STEPS = 200_000  # for SAC, and for any run on pixels

# Errors that a deployed tracker adds to the fitted ones: a late camera, a rough calibration, short losses.
ROUGH = [
    {
        "jitter_mm": 0.3,
        "point_jitter_mm": 0.1,
        "memory": 0.5,
        "offset_mm": 0.5,
        "latency_s": 0.04,
        "dropout": 0.03,
    },
    {
        "jitter_mm": 0.6,
        "point_jitter_mm": 0.2,
        "memory": 0.5,
        "offset_mm": 0.7,
        "dropout": 0.08,
        "outliers": 0.01,
    },
    {"jitter_mm": 0.15, "point_jitter_mm": 0.1, "offset_mm": 0.3, "latency_s": 0.1},
]


class Run(Settings):
    env: str
    algorithm: Literal["ppo", "sac"] = "ppo"
    steps: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**30)
    settings: dict[str, Any] = Field(default_factory=dict)  # of the environment, over the recipe's
    init: str | None = None  # a policy to go on from

    @property
    def env_settings(self) -> dict[str, Any]:
        """By default the fast engine, randomised, with fitted noise in place of the tracker."""
        defaults = {"engine": "rod", "observation": "noisy", "randomise": True, "roadmap": "Phantom" not in self.env}
        settings = defaults | self.settings
        if settings["observation"] != "tracked":  # a tracker then serves only the final evaluation
            settings = without_tracking(settings)
        return {"noise": ["fitted", *ROUGH]} | settings if settings["observation"] == "noisy" else settings

    @property
    def features(self) -> Features:
        """On Stroke no two patients lie alike, so a place in the picture says nothing."""
        return "route" if "Stroke" in self.env and self.env_settings["roadmap"] else "observation"

    @property
    def init_folder(self) -> Path | None:
        return policy_folder(self.init, self.env, self.settings.get("phase")) if self.init else None

    @property
    def on_pixels(self) -> bool:
        return self.env_settings["observation"] == "tracked"

    @property
    def total_steps(self) -> int:
        slow = self.on_pixels or self.algorithm == "sac"
        return self.steps or (SLOW_STEPS if slow else DEFAULT_STEPS[self.env.removeprefix("cathgym:")])

    @property
    def n_envs(self) -> int:
        return 8 if self.on_pixels or self.algorithm == "sac" or self.total_steps < 50_000 else 64
