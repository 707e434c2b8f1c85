"""A policy that the user wrote, held to the form that the environments need."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.errors import UserError
from cathgym.user_code import describe_failure

EXPECTED = (
    "A policy is a callable from an observation to an action of 4 finite numbers, or 2 for a lone guidewire, "
    "with an optional reset()"
)


class UserPolicy:
    """Checks every action, and names the policy when it fails.

    It holds a plain callable, or an object with `env_settings` and `start`, which is also given `info`.
    """

    def __init__(self, policy: Any, name: str) -> None:
        self.policy, self.name = policy, name
        if not callable(policy):
            raise self._fault(f"is of type {type(policy).__name__}, which cannot be called")
        self.env_settings = getattr(policy, "env_settings", {})
        if not isinstance(self.env_settings, dict):
            raise self._fault("has env_settings that are not a dict")
        self._takes_info = hasattr(policy, "env_settings") and hasattr(policy, "start")
        self._shape: tuple[int, ...] | None = None

    def start(self, env: gym.Env, seed: int) -> None:
        self._shape = env.action_space.shape
        if self._takes_info:
            self._run(self.policy.start, env, seed)
        elif hasattr(self.policy, "reset"):
            self._run(self.policy.reset)

    def __call__(self, observation: np.ndarray, info: dict[str, Any] | None = None) -> np.ndarray:
        returned = self._run(self.policy, observation, *([info] if self._takes_info else []))
        if returned is None:
            raise self._fault("returned None")
        try:
            action = np.asarray(returned.detach().cpu() if hasattr(returned, "detach") else returned, float)
        except (ValueError, TypeError, RuntimeError):
            raise self._fault(f"returned a value of type {type(returned).__name__} that is not an array") from None
        if self._shape not in (None, action.shape):
            raise self._fault(f"returned an action of shape {action.shape}, not {self._shape}")
        if not np.isfinite(action).all():
            raise self._fault(f"returned NaN or infinity in the action {action.tolist()}")
        return action

    def _run(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except UserError as error:
            raise UserError(f"policy {self.name}: {error}") from error
        except (Exception, SystemExit) as error:
            raise self._fault(f"raised {describe_failure(error)}") from error

    def _fault(self, what: str) -> UserError:
        return UserError(f"policy {self.name} {what}. {EXPECTED}")
