"""The names by which every output says what was measured."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.user_code import name_of

NAMED_MEMBERS = 3  # of a cohort; the rest are counted


def plain(value: Any) -> Any:
    """A setting as JSON can hold it, with names in place of objects."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return plain(value.model_dump())
    if isinstance(value, Mapping):
        return {str(name): plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if value is None or isinstance(value, int | float):
        return value
    return label_of(value)


def label_of(value: Any) -> str:
    """An object's own `name`, as a `Scenario` has, or else what messages call it."""
    own = getattr(value, "__dict__", {}).get("name")
    return own if isinstance(own, str) else name_of(value)


def scenario_label(env: gym.Env) -> str:
    cohort = env.get_wrapper_attr("cohort")
    names, phase = list(cohort.members), f" ({cohort.phase} phase)" if cohort.phase else ""
    if len(names) == 1:
        return names[0] + phase
    more = "; ..." if len(names) > NAMED_MEMBERS else ""
    return f"cohort of {len(names)} ({'; '.join(names[:NAMED_MEMBERS])}{more}){phase}"


def setting_used(env: gym.Env, env_id: str, settings: dict[str, Any]) -> dict[str, Any]:
    """`tracker` and `segmenter` are None where there is none of theirs to name. `settings` holds the other ones."""
    observation = settings.get("observation", "tracked")
    tracker = label_of(settings.get("tracker", "bundled")) if observation == "tracked" else None
    used = {
        "env": env_id,
        "scenario": scenario_label(env),
        "observation": observation,
        "engine": env.get_wrapper_attr("engine_name"),
        "imaging": env.get_wrapper_attr("imaging"),
        "tracker": tracker,
        "segmenter": label_of(settings.get("segmenter", "bundled")) if tracker == "bundled" else None,
    }
    return used | {"settings": {name: plain(value) for name, value in settings.items() if name not in used}}
