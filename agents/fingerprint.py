"""Digests of what a result depends on, so that results from other inputs are never taken for its own."""

import hashlib
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cathgym.agents.baselines import BASELINES
from cathgym.agents.policies import StoredPolicy, load_policy
from cathgym.scenarios import Scenario, scenario_toml
from cathgym.scenarios.cohort import is_built_in
from cathgym.trackers.segmentation.manifest import WEIGHTS
from cathgym.user_code import CODE_FORM, is_code, load_code

NAMING_SETTINGS = ("scenario", "noise", "tracker", "segmenter", "engine")  # their text may name a file or code
STORED_SUFFIXES = (".toml", ".json", ".safetensors", ".onnx")  # what counts in a folder
LIBRARIES = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})
# Attributes of networks that differ between equal ones: modes, what training needs, and what the last episode left.
INCIDENTAL = {
    "training",
    "optimizer",
    "action_dist",
    "_memory",
    "_stacks",
    "_goals",
    "exploration_mat",
    "exploration_matrices",
}


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def policy_digest(policy: Any, env_id: str, vecnormalize: Any = None) -> str:
    if isinstance(policy, str) and policy in BASELINES:
        return policy
    loaded = load_policy(policy, env_id, vecnormalize=vecnormalize)
    if isinstance(loaded, StoredPolicy):
        return file_digest(loaded.folder / WEIGHTS)
    return _digest(getattr(loaded, "policy", loaded))


def setting_digest(name: str, value: Any) -> str:
    """Of one of `NAMING_SETTINGS`: by contents, wherever they lie."""
    if isinstance(value, list | tuple):
        return (
            setting_digest(name, value[0])
            if len(value) == 1
            else _digest([setting_digest(name, item) for item in value])
        )
    if is_code(value):
        return _digest(load_code(value, name, f"It is named as {CODE_FORM}"))
    if isinstance(value, str | Path) and not is_built_in(value) and value not in ("bundled", "fitted"):
        if Path(value).is_file():
            return file_digest(Path(value))
        if Path(value).is_dir():
            files = sorted(path for path in Path(value).iterdir() if path.suffix in STORED_SUFFIXES and path.is_file())
            return _digest([file_digest(file) for file in files])
    return _digest(value)


def settings_digests(settings: dict[str, Any]) -> dict[str, str]:
    return {name: setting_digest(name, settings[name]) for name in NAMING_SETTINGS if name in settings}


def _digest(value: Any) -> str:
    """A pickle would not do: it differs from one process to the next, and holds only the name of imported code."""
    digest, pending, seen = hashlib.sha256(), [value], {}
    while pending:
        item = pending.pop()
        if isinstance(item, bytes):
            digest.update(item)
        elif item is None or isinstance(item, str | int | float | np.generic | Path):
            digest.update(f"{item!r},".encode(errors="backslashreplace"))
        elif isinstance(item, tuple):  # Python shares equal tuples or not, as it likes
            pending += [len(item), *item]
        elif id(item) not in seen:
            seen[id(item)] = item  # kept alive, so that its id is not used again
            pending += _parts(item)
    return digest.hexdigest()[:16]


def _is_users(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return bool(file) and not str(file).startswith(LIBRARIES) and module.__name__.split(".")[0] != "cathgym"


def _parts(item: Any) -> Iterator[Any]:
    """What decides how a value behaves. The user's code counts by its contents, and a library's by its name."""
    torch = sys.modules.get("torch")
    if torch and isinstance(item, torch.Tensor):
        yield item.detach().cpu().to(torch.float64).numpy()
    elif isinstance(item, np.ndarray):
        yield from (item.shape, item.tolist() if item.dtype.hasobject else item.tobytes())
    elif isinstance(item, Scenario):
        yield scenario_toml(item)
    elif isinstance(item, Mapping):
        yield from item.items()
    elif isinstance(item, list | deque):
        yield tuple(item)
    elif isinstance(item, set | frozenset):
        yield from sorted(map(_digest, item))
    elif isinstance(item, ModuleType | type | FunctionType | CodeType):
        yield from _code_parts(item)
    elif isinstance(item, MethodType):
        yield from (item.__func__, item.__self__)
    elif isinstance(item, partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, property | staticmethod | classmethod):
        yield item.fget if isinstance(item, property) else item.__func__
    else:
        yield from _object_parts(item)


def _code_parts(item: ModuleType | type | FunctionType | CodeType) -> Iterator[Any]:
    if isinstance(item, CodeType):
        yield from (item.co_code, item.co_consts, item.co_names)
        return
    if not _is_users(item.__name__ if isinstance(item, ModuleType) else item.__module__):
        yield item.__name__
    elif isinstance(item, FunctionType):
        yield from (item.__code__, item.__defaults__, item.__kwdefaults__, vars(item))
        yield [cell.cell_contents for cell in item.__closure__ or () if cell != CellType()]  # one may be empty
        yield {name: item.__globals__[name] for name in _names_in(item.__code__) if name in item.__globals__}
    else:
        members = sorted(vars(item).items())
        yield [(name, part) for name, part in members if not name.startswith("__") or isinstance(part, FunctionType)]
        yield getattr(item, "__bases__", ())


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]


def _object_parts(item: Any) -> Iterator[Any]:
    kind = type(item)
    yield kind
    packages = {base.__module__.split(".")[0] for base in kind.__mro__}
    if "stable_baselines3" in packages and hasattr(item, "policy"):  # the rest of an algorithm is for training
        yield item.policy
    elif "onnxruntime" in packages:
        path = getattr(item, "_model_path", None)
        yield file_digest(Path(path)) if path else getattr(item, "_model_bytes", None)
    elif "__wrapped__" in getattr(item, "__dict__", ()):  # cached, or compiled by numba
        yield item.__wrapped__
    # The standard library's loggers, locks and files hold the state of the process, which says nothing of behaviour.
    elif not packages <= sys.stdlib_module_names or kind.__name__ in ("SimpleNamespace", "Namespace"):
        slots = {name: getattr(item, name, None) for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
        ignored = {"__dict__", "__weakref__", *(INCIDENTAL if packages & {"torch", "cathgym"} else ())}
        yield [pair for pair in sorted((getattr(item, "__dict__", {}) | slots).items()) if pair[0] not in ignored]
        if "torch" in packages and hasattr(item, "_modules"):  # TorchScript keeps its weights out of the attributes
            yield item.state_dict()
