import io
import zipfile

import openpyxl
import pandas as pd
import pytest

from tamis import InputError
from tamis.sources import Needs
from tests.sources.conftest import gather
from tests.sources.loggers import HEAT, TIMES

NAIVE = [time.replace(tzinfo=None) for time in TIMES]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_a_sheet_is_read_as_any_table(load, pipe):
    rows = [[t.date(), t.time(), "007", heat] for t, heat in zip(NAIVE, HEAT, strict=True)]
    top = [[], ["Shed"], ["Date", "Time", "code", "Air\nheat"], [None, None, None, "°C"]]
    data = workbook(Log=[*top, *rows, [*rows[0][:3], "oops"]], Notes=[["n"], [7]])
    needs = Needs(times=["Date"], verbatim=["code"])
    found = load(data, needs, name="shed.xlsx")
    assert found.columns == {"Date": TIMES, "code": ["007"] * 40, "Air heat": HEAT}
    assert found.rejects[0].place.endswith("row 45")
    assert "sheet 'Log' is read; --sheet" in found.notes
    pipe.write(data)
    pipe.close()
    assert gather("-", needs).columns == found.columns


def test_a_sheet_by_name_or_number(load):
    data = workbook(Log=[["a"], [1.5]], Notes=[["n"], [7]])
    assert load(data, sheet="notes").columns == load(data, sheet="3").columns == {"n": [7]}
    with pytest.raises(InputError, match="no sheet 'Nots'; did you mean 'Notes'"):
        load(data, sheet="Nots")


def test_an_open_document(tmp_path):
    pd.DataFrame({"time": NAIVE, "heat": HEAT}).to_excel(tmp_path / "shed.ods", index=False)
    found = gather(tmp_path / "shed.ods", Needs(times=["time"]))
    assert found.columns == {"time": TIMES, "heat": HEAT}


def test_other_archives_and_sheets_too_large_are_refused(load):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("rows.csv", "a\n1\n")
    with pytest.raises(InputError, match="unpack or save the table as CSV"):
        load(file.getvalue())
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(file)
    with pytest.raises(InputError, match="save the table as CSV"):
        load(file.getvalue())
