"""The same readings, laid out as several makers' loggers and exports lay them out."""

from datetime import UTC, datetime, timedelta

START = datetime(2024, 3, 14, tzinfo=UTC)
TIMES = [START + timedelta(minutes=10 * row) for row in range(40)]
HEAT = [20 + row % 7 / 4 for row in range(40)]
DAMP = [50.5 + row % 3 for row in range(40)]
ISO = "{t:%Y-%m-%d %H:%M:%S}"


def rows(form, start=0, stop=None):
    readings = list(enumerate(zip(TIMES, HEAT, DAMP, strict=True)))[start:stop]
    return "".join(form.format(n=n, t=t, a=a, b=b) + "\n" for n, (t, a, b) in readings)


def _campbell(more):
    names, cells = "".join(f',"v{n}"' for n in range(more)), ",1" * more
    top = (
        '"TOA5","hill","CR300","77","CR300.Std.10","CPU:hill.CR300","501","Min10"\n'
        f'"time","RECORD","heat","damp"{names}\n'
        + '"TS","RN","Deg C","%"' + ',"mV"' * more + '\n"","","Avg","Smp"' + ',"Max"' * more + "\n"
    )  # fmt: skip
    form = f'"{ISO}",{{n}},{{a}},{{b}}{cells}'
    return top + rows(form, 0, 30) + top + rows(form, 30)


_INFLUX = (
    "#group,false,false,false,false,false\n"
    "#datatype,string,long,dateTime:RFC3339,double,{}\n#default,_result,,,,\n"
    ",result,table,time,heat,damp\n"
)
_INFLUX_ROW = ",,0,{t:%Y-%m-%dT%H:%M:%SZ},{a},{b}"
_LABVIEW = (
    "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\nDate\t2024/03/14\n"
    "Time\t00:00:00.5\n***End_of_Header***\t\n\t\nChannels\t2\t\t\nSamples\t40\t40\n"
    "Date\t2024/03/14\t2024/03/14\t\nTime\t00:00:00\t00:00:00\t\nY_Unit_Label\tVolts\tAmps\t\n"
    "X0\t0.0E+0\t0.0E+0\t\nDelta_X\t600.0\t600.0\t\n***End_of_Header***\t\t\t\n"
    "time\theat\tdamp\tComment\n"
)
_PLAIN = ISO + ",{a},{b}"
_TABBED = _PLAIN.replace(",", "\t")

LAYOUTS = {
    "units and processing": _campbell(0),
    "preamble as wide as the table": _campbell(4),
    "preamble narrower than the table": _campbell(9),
    "annotated tables": _INFLUX.format("double")
    + rows(_INFLUX_ROW, 0, 30) + "\n" + _INFLUX.format("long") + rows(_INFLUX_ROW, 30),
    "comment never written": _LABVIEW + rows(_TABBED),
    "comment sometimes written": _LABVIEW
    + rows(_TABBED, 0, 3) + rows(_TABBED + '\t"on\toff"', 3, 9) + rows(_TABBED, 9),
    "few rows without their last cell": "time,heat,damp,note\n"
    + rows(_PLAIN + ",ok", 0, 35) + rows(_PLAIN, 35),
    "last cell only in the first row": "time,heat,damp,serial\n"
    + rows(_PLAIN + ",0100", 0, 1) + rows(_PLAIN, 1),
    "numbers above the names": ",21,22\n,Meter,Meter\ntime,heat,damp\n"
    + rows(ISO + ",+ {a},+ {b}"),
    "types below the names": "# Gauge 0123\n#\n# Provisional\nagency\ttime\theat\tdamp\n"
    "5s\t20d\t14n\t14n\n" + rows("USGS\t" + _TABBED),
    "site above the names": "Source,Site,Latitude,Longitude,Zone\nGrid,155,39.7,-105.2,-7\n"
    "time,heat,damp,,\n" + rows(_PLAIN + ",,"),
    "settings with numbers": "".join(f"Setting {n},{n},{n}\n" for n in range(60))
    + "time,heat,damp\n" + rows(_PLAIN),
    "a wide line of numbers": "Limits," + "1.5," * 40 + "2\ntime,heat,damp\n" + rows(_PLAIN),
    "a title with commas": "Shed, north, upper shelf, left\ntime,heat,damp\n" + rows(_PLAIN),
    "one unit in brackets": "time,heat,damp\n,[°C],\n" + rows(_PLAIN),
    "a rule below the names": "time|heat|damp\n----|----|----\n" + rows(_PLAIN.replace(",", "|")),
    "fields and types": "#separator \\x09\n#path\tshed\n#fields\ttime\theat\tdamp\n"
    "#types\ttime\tdouble\tdouble\n" + rows(_TABBED) + "#close\t2024-03-15\n",
    "fields with spaces": "#Software: Web 10.0\n#Fields: date time heat damp agent\n"
    + rows(ISO + " {a} {b} A/5+(X;+Y,+z)", 0, 30) + "#Date: 2024-03-14\n"
    + rows(ISO + " {a} {b} -", 30),
    "aligned with times": "date       time      heat   damp\n" + rows(ISO + "  {a:5}  {b:5}"),
    "date and clock": "Date;Time;heat;damp\n"
    + rows("{t:%d/%m/%Y};{t:%H:%M:%S};{a};{b}").replace(".", ","),
    "a zone's name": "time,heat,damp\n" + rows(ISO + " WET,{a},{b}"),
    "compact with a colon": "time,heat,damp\n" + rows("{t:%Y%m%d:%H%M},{a},{b}"),
}  # fmt: skip
