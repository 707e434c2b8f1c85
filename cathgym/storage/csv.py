"""Small tables as spreadsheets save them."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cathgym.errors import UserError
from cathgym.storage.settings import read_text

HEADER_WITHIN = 20  # lines


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]
    where: str

    def number(self, column: str) -> float:
        text = self.cells.get(column, "").strip()
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
            raise UserError(f"{self.where}: {column} = {text!r} could be thousands or decimals: write it with a point")
        try:
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        except ValueError:
            pass
        raise UserError(f"{self.where}: {column} = {text!r} is not a number")

    def choice(self, column: str, choices: Sequence[str]) -> int:
        text = self.cells.get(column, "").strip().lower()
        if text not in choices:
            raise UserError(f"{self.where}: {column} = {text!r} is not one of {', '.join(choices)}")
        return choices.index(text)


def read_table(path: Path, columns: Sequence[str]) -> list[Row]:
    return list(table_rows(path, columns))


def table_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """The header is the first line that names all of `columns`, whatever its separator and letter case."""
    text = read_text(path)
    try:
        for separator in ",;\t|":
            lines = (line[0] for line in re.finditer(r".*\n|.+", text))  # StringIO would take four bytes a letter
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            for _, cells in zip(range(HEADER_WITHIN), reader, strict=False):
                names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
                if set(columns) <= set(names):
                    yield from _rows(path, reader, names, columns)
                    return
    except csv.Error as error:
        raise UserError(f"{path} is not a readable table: {error}") from None
    raise UserError(f"{path} needs a header row with the columns {', '.join(columns)}")


def _rows(path: Path, reader: "csv._reader", names: list[str], columns: Sequence[str]) -> Iterator[Row]:  # type: ignore[name-defined]
    if twice := [column for column in columns if names.count(column) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]}")
    is_empty = True
    for cells in reader:
        where = f"{path}, line {reader.line_num}"
        if any(cell.strip() for cell in cells[len(names) :]):
            raise UserError(f"{where} has more cells than the header: is a comma inside a number?")
        if any(cell.strip() for cell in cells):
            is_empty = False
            yield Row(dict(zip(names, cells, strict=False)), where)
    if is_empty:
        raise UserError(f"{path} has no rows under its header")


def as_text(cell: object) -> object:
    """A name that a spreadsheet will not run as a formula."""
    return (
        f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else cell
    )
