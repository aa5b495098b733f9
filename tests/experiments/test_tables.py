"""Tables as people save them give the clean file's series, or a message that names the cause."""

import os
from pathlib import Path

import numpy as np
import pytest

from experiments import forecast
from experiments.tables import read_table

DAYS, VALUES = range(11, 17), [20.7, 0.2, np.nan, 1234.5, -3.0, 14.25]
POINTS = ["20.7", "0.2", "NA", "1234.5", "-3", "14.25"]
COMMAS = ["20,7", "0,2", "", "1.234,5", "−3", "14,25"]


def rows(date="1981-01-{}", separator=",", values=POINTS, days=DAYS):
    return [f"{date.format(d)}{separator}{value}" for d, value in zip(days, values, strict=True)]


CLEAN = ["Date,Temp", *rows()]
ALIKE = {
    "clean": CLEAN,
    "Brazilian": ["Data;Temp", *rows("{}/01/1981", ";", COMMAS)],
    "quoted decimal commas": ["Date,Temp", *rows(values=[f'"{value}"' for value in COMMAS])],
    "tabs, month first": ["Date\tTemp", *rows("1/{}/81", "\t")],
    "month names": ["Date,Temp", *rows('"Jan {}, 1981"')],
    "title and empty rows": ["Melbourne, daily", "", ",", *CLEAN[:3], "", ",", *CLEAN[3:], ""],
    "Excel's hint": ["sep=;", "Date;Temp", *rows(separator=";")],
    "newest first": ["Date,Temp", *rows()[::-1]],
    "years, newest first": ["Year,Temp", *rows("19{}")[::-1]],
    "unsorted": ["Date,Temp", *rows()[3:], *rows()[:3]],
    "letter case and spaces": ["DATE , temp ", *rows(separator=" , ")],
    "totals and a note": [*CLEAN, "Total,1266.65", "", "Source: the weather bureau"],
    "empty last column": [f"{line}," for line in CLEAN],
}
SMALL = ["1", "2", "3", "4", "5", "7"]
REFUSED = {
    "line 3, has '\\?0.2' under 'Temp'": [line.replace("0.2", "?0.2") for line in CLEAN],
    "may be a fraction or thousands": [
        "Date;Temp",
        *rows(separator=";", values=["1.234", *SMALL[1:]]),
    ],
    "line 3, has '0,2'": [
        "Date;Temp",
        *rows(separator=";", values=["1.5", "0,2", "2.5", *SMALL[3:]]),
    ],
    "day or the month first": ["Date,Temp", "02/01/1981,1", "01/03/1981,2", "03/02/1981,4"],
    "line 8, has 'soon' for a date": [*CLEAN, "soon,3"],
    "line 8, repeats the time": [*CLEAN, "1981-01-12,3"],
    "line 4, is a total among the data": [*CLEAN[:3], "Subtotal,20.9", *CLEAN[3:]],
    "line 7, is the sum of the rows above": ["Temp", *SMALL[:5], "15"],
    "line 3, has 3 cells": [line.replace("0.2", "0,2") for line in CLEAN],
    "line 8, repeats the header": CLEAN + CLEAN,
    "broken quotes": [*CLEAN[:2], '"' + CLEAN[2], *CLEAN[3:]],
    "no header": rows(),
    "no rows below": CLEAN[:1],
}


def read(tmp_path, lines, **options):
    (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    return forecast.read_series(forecast.Config(file=tmp_path / "t.csv", **options))[2][:, 0]


@pytest.mark.skipif("JAXNN_DATA" not in os.environ, reason="needs the public data")
def test_the_dirty_melbourne_file():
    folder = Path(os.environ["JAXNN_DATA"], "timeseries")
    if not (file := folder / "daily-minimum-temperatures-in-me.csv").exists():
        pytest.skip(f"needs {file}")
    with pytest.raises(SystemExit, match=r"line 567, has '\?0.2'.*--missing '\?0.2'"):
        forecast.read_series(forecast.Config(file=file))
    _, times, dirty = forecast.read_series(
        forecast.Config(file=file, missing=("?0.2", "?0.8", "?0.1"))
    )
    _, clean_times, clean = forecast.read_series(forecast.Config(data="temperatures"))
    assert (times, clean[dirty != clean].tolist()) == (clean_times, [0.2, 0.8, 0.1])


@pytest.mark.parametrize("column", [None, "temp"])
@pytest.mark.parametrize("form", ALIKE)
def test_a_file_as_saved_equals_the_clean_one(form, column, tmp_path):
    np.testing.assert_equal(read(tmp_path, ALIKE[form], column=column), VALUES)


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_unclear_is_refused_by_name(message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        read(tmp_path, REFUSED[message])


def test_an_option_settles_what_is_ambiguous(tmp_path):
    thousands, dates = REFUSED["may be a fraction or thousands"], REFUSED["day or the month first"]
    assert [read(tmp_path, thousands, decimal=mark)[0] for mark in ".,"] == [1.234, 1234]
    assert read(tmp_path, dates, date_format="%d/%m/%Y").tolist() == [1, 4, 2]
    assert read(tmp_path, dates, date_format="%m/%d/%Y").tolist() == [2, 1, 4]


def test_text_stays_text(tmp_path):
    pairs = [
        ("NA", "007"),
        ('"Hi," he said; twice', "1e3"),
        ("total", "T OW T AH L"),
        ("null", "=1"),
    ]
    (tmp_path / "t.tsv").write_text("source\ttarget\n" + "\n".join(map("\t".join, pairs)))
    table = read_table(tmp_path / "t.tsv", ["source", "target"])
    assert list(zip(table.texts("source"), table.texts("target"), strict=True)) == pairs
