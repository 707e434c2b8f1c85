"""The user's own policies, trackers and segmenters, named as FILE.py:NAME or module:NAME.

Pass here only what the user typed or gave in a call. A name that comes from a stored file must never be loaded.
"""

import hashlib
import importlib
import re
import sys
import traceback
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from cathgym.errors import UserError, did_you_mean

CODE = re.compile(r"(?P<place>.+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)")
CODE_FORM = "FILE.py:NAME or module:NAME"


def is_code(value: object) -> bool:
    return isinstance(value, str) and CODE.fullmatch(value) is not None


def name_of(value: object) -> str:
    """What messages and reports call something that the user gave."""
    return str(value) if isinstance(value, str | Path) else getattr(value, "__name__", type(value).__name__)


def describe_failure(error: BaseException) -> str:
    """An exception from the user's code, with the deepest line that is not in a library."""
    ours = str(Path(__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)[1:]
        if "site-packages" not in frame.filename and not frame.filename.startswith(("<", ours, sys.base_prefix))
    ]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}{where}"


def load_code(value: Any, role: str, expected: str) -> Any:
    """What CODE names, or the object itself. A class is called with no arguments.

    `role` and `expected` are for the message, such as "tracker" and what a tracker has to be.
    """
    try:
        found = value
        if isinstance(value, str) and (code := CODE.fullmatch(value)):
            found = reduce(_member, code["name"].split("."), _module(code["place"]))
        return found() if isinstance(found, type) else found
    except (Exception, SystemExit) as error:
        raise UserError(f"{role} {name_of(value)} failed to load: {describe_failure(error)}. {expected}") from error


def _member(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise NameError(f"it has no {name!r}{did_you_mean(name, dir(owner))}")
    return getattr(owner, name)


def _module(place: str) -> ModuleType:
    if not place.endswith(".py"):
        _search_also(Path.cwd())  # as `python -m` would
        return importlib.import_module(place)
    path = Path(place).expanduser().resolve()
    # A file is run once, and again if it was edited. Its module cannot shadow another of the same name.
    name = f"cathgym_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        _search_also(path.parent)  # as a script does, it may import its neighbours
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(module)  # a worker process cannot import it by that name
    return sys.modules[name]


def _search_also(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
