"""The ways in which people spell a number or a date in a table."""

import functools
import itertools
import re
from collections.abc import Sequence
from datetime import UTC, datetime

_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_DAYS = "%Y %m %d|%d %m %Y|%m %d %Y|%d %b %Y|%d %B %Y|%b %d %Y|%B %d %Y|%d %m %y|%m %d %y|%d %b %y"
_MONTHS = "%Y %m|%m %Y|%b %Y|%B %Y|%Y %b|%b %y"
_HOURS = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_ISO = "ISO 8601"
_FORMS = _ISO, *map("".join, itertools.product(_DAYS.split("|"), _HOURS)), *_MONTHS.split("|")


def is_missing(cell: str) -> bool:
    """Whether it is a usual mark for a gap."""
    return cell.casefold() in _MISSING


def is_value(cell: str) -> bool:
    """Whether it is a number, a mark for a missing one, or a date."""
    is_number = is_missing(cell) or any(number(cell, mark) is not None for mark in ".,")
    return bool(cell) and (is_number or bool(readings_of(cell, None)))


def number(cell: str, mark: str) -> float | None:
    """Its value with that decimal mark; NaN if it is empty, and `None` if it is no number."""
    if not cell:
        return float("nan")
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if not _number_pattern(mark).fullmatch(cell):
        return None
    return float(re.sub(rf"[^\deE+{mark}-]", "", cell).replace(",", "."))


def readings_of(cell: str, spelling: str | None) -> list[str]:
    """The forms in which it is a date: any of the usual ones, or just `spelling`."""
    return [form for form in ([spelling] if spelling else _FORMS) if _date(cell, form)]


def dates(column: Sequence[str], spelling: str | None) -> dict[str, list]:
    """For each form that fits the first cell, the dates up to the first cell that it does not."""
    return {
        form: list(itertools.takewhile(bool, (_date(cell, form) for cell in column)))
        for form in readings_of(column[0], spelling)
    }


def _date(cell: str, form: str) -> datetime | None:
    try:
        if form == _ISO and cell[10:11] in "T ":  # Python would take any sign before the hour
            found = datetime.fromisoformat(cell)
        else:
            found = datetime.strptime(*(re.sub(r"[-/.,\s]+", " ", text) for text in (cell, form)))
    except ValueError:
        return None
    return found if found.tzinfo else found.replace(tzinfo=UTC)


@functools.cache
def _number_pattern(mark: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?:[{'.,'.replace(mark, '')}\s']\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{thousands}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")
