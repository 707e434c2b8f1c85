"""CathTrack: frames in, tracked state out. Importing this registers the environments, and loads no more."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymnasium import register

from cathgym.errors import UserError
from cathgym.storage.caches import provide_caches

if TYPE_CHECKING:
    from cathgym.agents.evaluation.run import evaluate
    from cathgym.agents.policies import load_policy
    from cathgym.agents.study.run import study
    from cathgym.calibration import Calibration
    from cathgym.envs.goal import GoalObservation
    from cathgym.envs.wrapper import TrackedObservation

__all__ = ["Calibration", "GoalObservation", "TrackedObservation", "UserError", "evaluate", "load_policy", "study"]
__version__ = "0.1.0"

_root = Path(__file__).resolve().parent.parent
if (_root / "pyproject.toml").is_file():  # a checkout keeps three subpackages beside this one
    __path__.append(str(_root))
provide_caches(Path(__file__).parent / "envs")

RENDER_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 7.5}

register("CathTrack-Phantom-v0", "cathgym.envs.simulated:make_simulated", kwargs={"scenario": "phantom"})
register("CathTrack-Arch-v0", "cathgym.envs.simulated:make_simulated", kwargs={"scenario": "arch"})
register(
    "CathTrack-Stroke-v0",
    "cathgym.envs.simulated:make_simulated",
    kwargs={"scenario": "stroke", "phase": "access", "motion": True},
)
register("CathTrack-Video-v0", "cathgym.envs.video:make_video")
register("CathTrack-Testbed-v0", "cathgym.testbed.supervisor:make_testbed", nondeterministic=True)


def __getattr__(name: str) -> Any:
    modules = {
        "Calibration": "cathgym.calibration",
        "GoalObservation": "cathgym.envs.goal",
        "TrackedObservation": "cathgym.envs.wrapper",
        "evaluate": "cathgym.agents.evaluation.run",
        "load_policy": "cathgym.agents.policies",
        "study": "cathgym.agents.study.run",
    }
    if name not in modules:
        raise AttributeError(f"module 'cathgym' has no attribute {name!r}")
    return getattr(import_module(modules[name]), name)
