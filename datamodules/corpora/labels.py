"""Reading label files as people save them."""

import csv
import io
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from datamodules.corpora.index import Label, Split
from datamodules.errors import DataError
from datamodules.progress import some

MAX_BYTES = 512_000_000
SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 50
LABEL_WORDS: dict[str, Label] = {"real": "real", "fake": "fake"}
SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise DataError(f"{file} is larger than the limit of {MAX_BYTES // 10**6} MB for a label file.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f'{file} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").') from error
    except OSError as error:
        raise DataError(f"{file} cannot be read ({error.strerror}).") from error


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise DataError(f"{file} is not valid JSON: {error.msg} on line {error.lineno}. Download it again.") from error


@dataclass(frozen=True, slots=True)
class Record:
    """A row of a table or an entry of a JSON file, with the place to name in an error."""

    fields: Mapping[str, str]
    file: Path
    place: str

    def get(self, name: str) -> str:
        return self.fields.get(column_key(name), "")

    def word(self, name: str) -> str:
        """Return a value that names a category, without its letter case and the .0 that spreadsheets add."""
        return self.get(name).casefold().removesuffix(".0")

    def text(self, name: str) -> str:
        if value := self.get(name):
            return value
        raise self.error(f"{name} is empty. Fill it in, or remove the row")

    def choice[T](self, name: str, meanings: Mapping[str, T]) -> T:
        value = self.get(name)
        try:
            return meanings[self.word(name)]
        except KeyError:
            raise self.error(f"{name} is {value!r}, but must be one of: {', '.join(meanings)}") from None

    def error(self, problem: str) -> DataError:
        return DataError(f"{self.file}, {self.place}: {problem}.")


def read_entries(file: Path) -> dict[str, Record]:
    """Read a JSON object that maps each video's path to its fields."""
    content = read_json(file)
    if not isinstance(content, dict) or not all(isinstance(fields, dict) for fields in content.values()):
        raise DataError(f'{file} should map each video to its fields, as in {{"a.mp4": {{"label": "FAKE"}}}}.')
    return {
        path.strip(): Record(
            {column_key(name): str(value).strip() for name, value in fields.items() if value is not None}, file, path
        )
        for path, fields in content.items()
    }


def read_table(file: Path, required: Collection[str], remedy: str = "") -> list[Record]:
    """Read the rows below the first line that names all required columns, whatever separates them."""
    text = read_text(file)
    wanted = {column_key(name) for name in required}
    widest: list[str] = []
    for separator in SEPARATORS:
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for _, row in zip(range(HEADER_WITHIN_ROWS), rows, strict=False):
                widest = max(widest, row, key=len)
                if wanted <= set(header := [column_key(cell) for cell in row]):
                    return _records(file, header, rows)
        except csv.Error:
            continue  # Quotes make no sense under this separator.
    raise DataError(f"{file} has no header with the columns {', '.join(required)} (found: {some(widest, 12)}).{remedy}")


def _records(file: Path, header: list[str], rows: Any) -> list[Record]:
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise DataError(f"{file} has more than one column named {repeated[0]}. Rename or remove one.")
    records, names = [], [name or f"column {number}" for number, name in enumerate(header, 1)]
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            record = Record(dict(zip(names, cells, strict=False)), file, f"line {rows.line_num}")
            if any(cells[len(header) :]):
                raise record.error("it has more cells than the header. Put quotes round a value with the separator")
            if any(cells) and not all(column_key(cell) == name for cell, name in zip(cells, header, strict=False)):
                records.append(record)
    except csv.Error as error:
        raise DataError(f"{file}, line {rows.line_num}: a quotation mark is out of place ({error}).") from error
    return records


@lru_cache(1024)
def column_key(name: str) -> str:
    """Reduce a column's name to what survives being typed."""
    return " ".join(name.casefold().replace("_", " ").split())
