"""Typed settings, and the TOML files that hold them."""

import tomllib
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from cathgym.errors import UserError

MAX_FILE_MB = 50


class Settings(BaseModel):
    """Frozen values that refuse a misspelt name."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=BaseModel)
T = TypeVar("T")
# One number stands for both members.
Pair = Annotated[
    tuple[T, T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value, value))
]


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserError(f"{name}={value!r} is not one of {', '.join(choices)}")


def validated(kind: type[S], fields: object, source: object) -> S:
    """Settings from plain values, or one line on the first thing wrong with them."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        # A misspelt name also shows as a missing one, and says more.
        problem = min(error.errors(), key=lambda p: p["type"] != "extra_forbidden")
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] in ("extra_forbidden", "missing"):
            verdict = "is missing" if problem["type"] == "missing" else "is not a setting: check its spelling"
            raise UserError(f"{source}: {name} {verdict}") from None
        raise UserError(f"{source}: {name} = {problem['input']!r:.50}: {problem['msg']}") from None


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path} is not an existing file")
    if path.stat().st_size > MAX_FILE_MB * 1e6:
        raise UserError(f"{path} is past the limit of {MAX_FILE_MB} MB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_settings(path: Path, kind: type[S], version: int) -> S:
    try:
        fields = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    found = fields.get("format_version")
    if isinstance(found, int) and found > version:
        raise UserError(f"{path} has format version {found}, from a newer CathTrack: upgrade to open it")
    return validated(kind, fields, path)
