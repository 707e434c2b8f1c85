"""The versioned JSON that describes a stored folder."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cathgym.errors import UserError
from cathgym.storage.output import write_whole

MANIFEST = "manifest.json"


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}, got {problem['input']!r:.60}"


class Stored(BaseModel):
    """The manifest in a folder of weights."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    file_name: ClassVar[str] = MANIFEST
    format_version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        kind, path = cls.model_fields["kind"].default, folder / cls.file_name
        if not path.is_file():
            raise UserError(f"{folder} is not a {kind} folder: it has no {cls.file_name}")
        try:
            fields = json.loads(path.read_bytes())
            version = fields["format_version"]
            if version <= cls.model_fields["format_version"].default:
                return cls.model_validate(fields)
        except ValidationError as error:
            raise UserError(f"{path} does not describe a {kind}: {first_problem(error)}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error!r}") from None
        raise UserError(f"{path} has format version {version}, from a newer CathTrack: upgrade to open it")

    def write(self, folder: Path) -> None:
        write_whole(folder / self.file_name, self.model_dump_json(indent=2) + "\n")
