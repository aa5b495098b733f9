"""The one reader of users' tables. What it cannot read for certain, it refuses by its line."""

import csv
import io
import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

from experiments import cells
from experiments.datasets import read_text

_SEPARATORS = "\t;|,"
_LONGEST_TITLE = 100
_SUMMARY = re.compile(
    r"(grand |sub-?)?(tota(l|ls|is)|sum|soma|average|mean|média)( geral)?:?", re.I
)
_TIME_NAMES = "date", "data", "datetime", "timestamp", "time", "year", "ano"


@dataclass(frozen=True)
class Table:
    """Cells as text. A column becomes numbers or times only when it is asked for as such."""

    path: Path
    names: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Where each row is in the file."""
    separator: str

    def texts(self, name: str) -> list[str]:
        """A column in which no cell is empty."""
        column = self._column(name)
        if "" in column:
            self.refuse(column.index(""), f"has nothing under {name!r}. Fill it in, or remove it.")
        return column

    def numbers(
        self, name: str, decimal: Literal[".", ","] | None = None, missing: Sequence[str] = ()
    ) -> np.ndarray:
        """A column of floats, with NaN for an empty cell, NA and the like, or any of `missing`."""
        column = ["" if c in missing or cells.is_missing(c) else c for c in self._column(name)]
        readings = {mark: [cells.number(c, mark) for c in column] for mark in decimal or ".,"}
        mark = min(readings, key=lambda mark: readings[mark].count(None))
        if None in readings[mark]:
            row = readings[mark].index(None)
            fix = f"Correct it, or pass --missing {column[row]!r} to take it for a gap."
            self.refuse(row, f"has {column[row]!r} under {name!r}, which is not a number. {fix}")
        values = np.array(readings[mark], float)
        if len(readings) == 2 and None not in readings["."] + readings[","]:
            # 1.234 is a fraction where commas part the cells. Otherwise it may be a thousand.
            for row, cell in enumerate(column):
                if "," in cell or ("." in cell and self.separator == ";"):
                    fix = "Pass --decimal , or --decimal ."
                    self.refuse(row, f"has {cell!r}, which may be a fraction or thousands. {fix}")
        self._check_for_summaries(values)
        return values

    def time_order(
        self, ignored: Sequence[str], spelling: str | None
    ) -> tuple[list[int], list[str]]:
        """The rows' numbers from the oldest on, and their times as written.

        The time is the first column, outside `ignored`, that holds dates or is named for them.
        """
        taken = set(map(_plain, ignored))
        for place, name in enumerate(self.names):
            first = self.rows[0][place]
            is_date = cells.number(first, ".") is None and cells.readings_of(first, spelling)
            if (is_date or _plain(name) in _TIME_NAMES) and _plain(name) not in taken:
                order = self._order(name, spelling)
                return order, [self.rows[row][place] for row in order]
        print(f"{self.path} has no dates, so its first row counts as the oldest.", file=sys.stderr)
        return list(range(len(self.rows))), [f"line {line}" for line in self.lines]

    def refuse(self, row: int, problem: str) -> NoReturn:
        """Stop, naming the row's line."""
        raise SystemExit(f"{self.path}, line {self.lines[row]}, {problem}")

    def _column(self, name: str) -> list[str]:
        places = [place for place, own in enumerate(self.names) if _plain(own) == _plain(name)]
        if len(places) != 1:
            raise SystemExit(f"{self.path} needs one column {name!r}, and has {self.names}.")
        return [row[places[0]] for row in self.rows]

    def _order(self, name: str, spelling: str | None) -> list[int]:
        column, fix = self.texts(name), "Pass its spelling, such as --date-format %d/%m/%Y."
        if spelling is None and all(cells.number(cell, ".") is not None for cell in column):
            times = np.array([cells.number(cell, ".") for cell in column])  # years, which repeat
            steps = np.sign(np.diff(times))
            if steps.min(initial=0) < 0 < steps.max(initial=0):
                turn = int(np.argmax(steps == -steps[steps != 0][0]))
                self.refuse(turn + 1, f"is out of order by {name!r}.")
            return list(range(len(times)))[:: -1 if steps.sum() < 0 else 1]

        readings = cells.dates(column, spelling)
        furthest = max(readings.values(), key=len, default=[])
        if len(furthest) < len(column):
            self.refuse(
                len(furthest), f"has {column[len(furthest)]!r} for a date. Correct it. {fix}"
            )
        orders = {
            form: sorted(range(len(column)), key=dates.__getitem__)
            for form, dates in readings.items()
            if len(dates) == len(column)
        }
        as_filed = list(range(len(column)))
        straight = {form: o for form, o in orders.items() if o in (as_filed, as_filed[::-1])}
        form, order = next(iter((straight or orders).items()))
        if any(other != order for other in (straight or orders).values()):
            self.refuse(0, f"has {column[0]!r}, which may have the day or the month first. {fix}")
        if "%y" in form and not straight:
            self.refuse(0, f"has {column[0]!r}, and the rows are unsorted. Write years in full.")
        for earlier, later in pairwise(order):
            if readings[form][earlier] == readings[form][later]:
                self.refuse(
                    later, f"repeats the time {column[later]!r} of line {self.lines[earlier]}."
                )
        return order

    def _check_for_summaries(self, values: np.ndarray) -> None:
        for row, own in enumerate(self.rows):
            if _is_summary(own):
                self.refuse(row, "is a total among the data. Remove it.")
        *above, last = np.nan_to_num(values)
        if np.count_nonzero(above) > 3 and last != 0 and np.isclose(sum(above), last, 1e-6):
            self.refuse(-1, "is the sum of the rows above it. Remove it, or label it Total.")


def read_table(path: Path, needed: Sequence[str] = ()) -> Table:
    """The table whose header has the `needed` names, in any letter case.

    Without names, the header is the row above the first numbers or dates. Empty rows and a title
    are passed over; so are totals and notes at the end, with a notice.
    """
    text = unicodedata.normalize("NFC", read_text(path))
    tables = [t for separator in _SEPARATORS if (t := _parse(path, text, separator, needed))]
    if not tables:
        wanted = f"with the names {list(needed)}" if needed else "of names above its rows"
        raise SystemExit(f"{path} has no header {wanted}. It starts with {text.lstrip()[:100]!r}.")
    table = max(tables, key=_regularity)

    rows, width = table.rows, len(table.names)
    while rows and (_is_summary(rows[-1]) or (width > 1 and _is_note(rows[-1]))):
        print(f"{path}, line {table.lines.pop()}, is not data: {rows.pop()[:3]}", file=sys.stderr)
    if not rows:
        raise SystemExit(f"{path} has no rows below its header.")
    for row, own in enumerate(rows):
        if len(own) < width or any(own[width:]):
            table.refuse(row, f"has {len(own)} cells, but the header has {width}: {own[:5]}.")
        if own[:width] == table.names:
            table.refuse(row, "repeats the header.")
    return table


def _parse(path: Path, text: str, separator: str, needed: Sequence[str]) -> Table | None:
    found = [(row, line) for row, line in _split(path, text, separator) if any(row)]
    rows, lines = [row for row, _ in found], [line for _, line in found]
    for place, row in enumerate(rows[:_LONGEST_TITLE]):
        names = row[: max(column for column, cell in enumerate(row, 1) if cell)]
        if needed:
            is_header = set(map(_plain, needed)) <= set(map(_plain, names))
        else:
            below = [cell for own in rows[place + 1 : place + 2] for cell in own]
            has_data = len(rows) == 1 or any(map(cells.is_value, below))
            is_header = has_data and not any(map(cells.is_value, names))
        if is_header:
            return Table(path, names, rows[place + 1 :], lines[place + 1 :], separator)
    return None


def _split(path: Path, text: str, separator: str, quoting: Any = csv.QUOTE_MINIMAL) -> list[tuple]:
    """Each row's cells, and its line."""
    options = {"quoting": quoting, "skipinitialspace": True, "strict": True}
    reader = csv.reader(io.StringIO(text), delimiter=separator, **options)
    try:
        return [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        if separator == "\t" and quoting != csv.QUOTE_NONE:  # there, quotes are often just text
            return _split(path, text, separator, csv.QUOTE_NONE)
        if separator != max(_SEPARATORS, key=text.count):
            return []
        raise SystemExit(f"{path}, line {reader.line_num}, has broken quotes: {error}.") from error


def _regularity(table: Table) -> tuple[bool, float]:
    """Whether the separator parts the header; and how many rows it parts alike."""
    width = len(table.names)
    return width > 1, sum(len(row) >= width and not any(row[width:]) for row in table.rows)


def _is_summary(row: list[str]) -> bool:
    label, *rest = [cell for cell in row if cell]
    return bool(_SUMMARY.fullmatch(label)) and any(map(cells.is_value, rest))


def _is_note(row: list[str]) -> bool:
    return not any(row[1:]) and not cells.is_value(row[0])


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
