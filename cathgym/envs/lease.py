"""Sole use of a tracker or an engine that the user may have given to several environments."""

from copy import deepcopy
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from cathgym.errors import UserError

T = TypeVar("T")
_HOLDERS: "WeakValueDictionary[int, Lease[Any]]" = WeakValueDictionary()  # by the id of the user's object


class Lease(Generic[T]):
    """The environment that was reset last has the object itself. The one before goes on with a copy.

    `value` is what the environment calls, and `shared` is the user's object, which `value` is or wraps.
    """

    def __init__(self, role: str, value: T, shared: object) -> None:
        self._role, self._value, self._shared = role, value, shared
        self._lost = False

    @property
    def value(self) -> T:
        if self._lost:
            raise UserError(
                f"another environment has reset this {self._role}, {type(self._shared).__name__}, which cannot be "
                f"copied: give each environment its own, or pass the class"
            )
        return self._value

    def take(self) -> T:
        """Call at the start of each episode."""
        holder = _HOLDERS.get(id(self._shared))
        if holder is not None and holder is not self and holder._shared is self._shared:
            holder._give_way()
        _HOLDERS[id(self._shared)], self._lost = self, False
        return self._value

    def release(self) -> None:
        """Call on closing, to spare the next holder a copy."""
        if _HOLDERS.get(id(self._shared)) is self:
            del _HOLDERS[id(self._shared)]

    def _give_way(self) -> None:
        try:
            self._value, self._shared = deepcopy((self._value, self._shared))
        except Exception:  # it holds a lock, a socket or the like; that matters only if this episode goes on
            self._lost = True
