"""Seeded tables in many dialects. Set GEOWEIGHTED_FUZZ to a number of seeds for a longer run."""

import csv
import datetime
import io
import os
from random import Random

import openpyxl
import pandas as pd
import pytest

from geoweighted.io.read import mask_na_values, read_input
from geoweighted.io.read_options import ReadOptions

SEEDS = range(int(os.environ.get("GEOWEIGHTED_FUZZ", 60)))
NAMES = ["a", "Höhe", "rent, median", "x y", "2020", "人口", 'say "b"', "per;cent", "NA"]
TEXTS = ["NA", "007", "1.10", "1,10", "1.234", "1,234", "555 123 456", "2E3", "+44", "TRUE", "-0"]
TEXTS += ["a b", 'a "b"', "a,b;c|d", "two\nlines", "é", "12", "1.5", "1,5", "9" * 20, "#N/A", ""]


def make_random_table(rng, mark):
    """Return the rows as text, the true values of the used columns, and every column's text."""
    row_count = rng.choice([2, 5, 9, 130])
    names = rng.sample(NAMES, rng.randint(2, 5))
    used_columns = {}
    columns = {}
    for name in names:
        if used_columns and rng.random() < 0.5:
            choices = rng.sample(TEXTS, rng.randint(1, 3))
            columns[name] = [rng.choice(choices) for _ in range(row_count)]
            continue
        digits = rng.choice([0, 1, 3, 3, 6])
        scale = 10 ** rng.choice([0, 2, 5, 7])
        group = rng.choice(["", "", " ", "," if mark == "." else "."])
        values = used_columns[name] = [
            round(rng.uniform(-1, 1) * scale, digits) for _ in range(row_count)
        ]
        marks = str.maketrans({",": group, ".": mark})
        columns[name] = [f"{value:,.{digits}f}".translate(marks) for value in values]
        if len(used_columns) > 1 and rng.random() < 0.4:
            values[0] = None
            columns[name][0] = rng.choice(["", "NA", "n.d.", "-9999999999"])
    return [names, *map(list, zip(*columns.values(), strict=True))], used_columns, columns


def read_table(path, used_columns, mark):
    """Read a table, passing the decimal ``mark`` only if the reader reports it as ambiguous."""
    for decimal in (None, mark):
        options = ReadOptions(
            list(used_columns), decimal=decimal, na_values=["n.d.", "-9999999999"]
        )
        try:
            return mask_na_values(read_input(path, options), options)
        except ValueError as error:
            if decimal or "decimal=" not in str(error):
                raise


def list_cells(column):
    return [None if pd.isna(cell) else cell for cell in column]


@pytest.mark.parametrize("seed", SEEDS)
def test_text_tables_round_trip_in_every_dialect(seed, tmp_path):
    rng = Random(seed)
    separator, mark = rng.choice([",.", ",,", ";,", ";.", "\t.", "\t,", "|.", " .", " ,"])
    rows, used_columns, columns = make_random_table(rng, mark)
    text = io.StringIO(rng.choice(["", "", "\ufeff", "Survey of 2020, by site\n\n"]), newline="")
    text.seek(0, io.SEEK_END)
    dialect = {
        "quoting": rng.choice([0, csv.QUOTE_ALL]),
        "lineterminator": rng.choice(["\n", "\r\n"]),
    }
    dialect["quoting"] = csv.QUOTE_ALL if separator == " " else dialect["quoting"]
    csv.writer(text, delimiter=separator, **dialect).writerows(rows)
    (tmp_path / "t.csv").write_bytes(text.getvalue().encode())
    # A file whose only marks are on thousands, such as 1.234, cannot be told from decimals.
    has_only_integers = all(
        v is None or v % 1 == 0 for values in used_columns.values() for v in values
    )
    options = ReadOptions(list(used_columns), decimal=mark, na_values=["n.d.", "-9999999999"])
    path = tmp_path / "t.csv"
    table = (
        mask_na_values(read_input(path, options), options)
        if has_only_integers
        else read_table(path, used_columns, mark)
    )
    assert list(table) == rows[0]
    for name, written in columns.items():
        actual = list_cells(table[name])
        if name in used_columns:
            assert actual == used_columns[name]
        elif table[name].dtype.kind in "if":
            printed = ["" if cell is None else str(cell).removesuffix(".0") for cell in actual]
            assert printed == [cell.replace(",", ".") for cell in written]
        else:
            assert actual == [cell or None for cell in written]


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_workbooks_round_trip_with_typed_and_text_cells(seed, tmp_path):
    rng = Random(seed)
    mark = rng.choice(".,")
    rows, used_columns, columns = make_random_table(rng, mark)
    typed = [1.125, 7, 1e20, True, datetime.datetime(2020, 1, 2, 3), datetime.time(4), "1,5", None]
    for name, written in columns.items():
        choices = rng.sample(typed + written[:1], rng.randint(1, 2))
        for row, value in enumerate(used_columns.get(name, written)):
            if name not in used_columns:
                written[row] = rng.choice(choices) or None
            elif value is not None and (value % 1 == 0 or rng.random() < 0.7):
                written[row] = value
    book = openpyxl.Workbook()
    margin = [None] * rng.randint(0, 2)
    for row in [*rng.choice([[], [["Title"], []]]), rows[0], *zip(*columns.values(), strict=True)]:
        book.active.append([*margin, *row])
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", used_columns, mark)
    assert {name: list_cells(column) for name, column in table.items()} == columns | used_columns


@pytest.mark.parametrize("seed", SEEDS)
def test_a_corrupt_file_gives_a_table_or_an_error_that_names_it(seed, tmp_path):
    rng = Random(seed)
    rows, used_columns, _ = make_random_table(rng, ".")
    path = tmp_path / rng.choice(["t.csv", "t.csv", "t.xlsx"])
    table = pd.DataFrame(rows[1:], columns=rows[0])
    (table.to_csv if path.suffix == ".csv" else table.to_excel)(path, index=False)
    content = bytearray(path.read_bytes())
    for _ in range(rng.randint(1, 4)):
        offset = rng.randrange(len(content) + 1)
        replacement = bytes([rng.choice(b'",;\r\n \t\0\xff1e')])
        content[
            offset : offset + (1 if path.suffix == ".xlsx" else rng.choice([0, 1, 9, 9999]))
        ] = replacement
    path.write_bytes(content)
    try:
        outcome = read_table(path, used_columns, ".")
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, pd.DataFrame) or path.name in outcome
