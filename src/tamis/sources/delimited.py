"""CSV and its relatives, split into cells by Arrow."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from tamis.columns.buffers import is_text, text_array, text_bytes, truths, whole, without_empty
from tamis.columns.tables import fold_name
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources.blocks import Block, Cells, PlainForm, Reject, Splitter, check_width, quoted
from tamis.sources.dialect import Dialect, find_dialect
from tamis.sources.header import Layout, Row, find_layout
from tamis.sources.naming import choose
from tamis.sources.numerals import MISSING_NUMBERS
from tamis.sources.options import ReadOptions
from tamis.sources.records import Records, Scan

_JUDGED_CELLS = 200_000
_TAIL_BYTES = 1 << 16
_TOTAL = rb'(?i)"?(?:grand )?totals?:?"?%s'
_LONE_RETURN = re.compile(rb"\r(?!\n)")
_COMMA_NUMBER = re.compile(rb"[-+]?\d+(,\d+)?\s*")


class DelimitedSplitter(Splitter):
    """Splits rows whose dialect and columns are known."""

    def __init__(self, dialect: Dialect, names: Sequence[str | None]) -> None:
        super().__init__(len(names))
        self.dialect, self.delimiter = dialect, dialect.delimiter
        self._records = Records(dialect, self.width)
        self._names, self._keys = names, [str(place) for place in range(self.width)]
        self._blank = rf'^[\s"{re.escape(self.delimiter.strip())}]*$'
        self.least = self.width
        """The fewest cells that a row may have. Those that it leaves out at its end are empty."""
        self.top: list[bytes] = []
        """The lines above the rows, which are skipped where they come again."""
        self.totals: re.Pattern[bytes] | None = None
        """A last row that sums up the others."""

    def select(self, needs: Needs) -> None:
        """Choose the columns to give."""
        self._chosen = choose(self._names, needs)
        if not self._chosen:
            raise InputError("it has no columns")
        wanted = [str(place) for place in sorted(set(self._chosen.values()))]
        self._first = int(wanted[0])
        self._wanted = wanted
        self._as_text = csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        )

    def tidy(self, block: Block) -> Block:
        """Rewrite lines, one for one, as plain CSV."""
        data = self.dialect.tidy(block.data)
        return block if data is block.data else Block(data, block.first_line)

    def cut(self, data: bytes) -> int:
        """Hold back a row whose quote is still open, and a row of totals that may be the last."""
        if self._records.may_end_in_quotes(data):
            block = Block(data)
            if (unfinished := self._records.scan(self.tidy(block)).unfinished) is not None:
                return int(block.edges[unfinished])
        return self._totals_start(data)

    def _totals_start(self, data: bytes) -> int:
        tail = data[-_TAIL_BYTES:]
        end = len(data) - len(tail) + len(tail.rstrip(b" \r\n" + self.delimiter.encode()))
        start = data.rfind(b"\n", 0, end) + 1
        return start if self.totals and self.totals.fullmatch(data, start) else len(data)

    def split_regular(self, block: Block, forms: Mapping[str, PlainForm]) -> Cells | None:
        """Split a block in which each line is a row, and parse the cells that have a plain form."""
        if not block.is_sound or self._faults_in(block):
            return None
        mark = next((form.decimal_mark for form in forms.values() if form.decimal_mark), ".")
        types = dict.fromkeys(self._wanted, pa.string())
        if len(types) == len(self._chosen):  # else a column is read under two names
            fitting = (name for name, form in forms.items() if form.decimal_mark in (None, mark))
            types |= {str(self._chosen[name]): forms[name].type for name in fitting}
        tidy = self._padded(self.tidy(block))
        is_text_only = set(types.values()) == {pa.string()}
        converting = (
            self._as_text
            if is_text_only
            else csv.ConvertOptions(
                column_types=types,
                include_columns=self._wanted,
                null_values=sorted(MISSING_NUMBERS),
                decimal_point=mark,
                check_utf8=False,
            )
        )
        reading = csv.ReadOptions(column_names=self._keys, **tidy.arrow_options(self.width))
        try:
            table = csv.read_csv(pa.BufferReader(tidy.data), reading, self._parsing(), converting)
        except pa.ArrowInvalid:
            return None
        if len(table) != len(block) or _closed_by_arrow(table[-1]):
            return None
        found = {key: whole(table[key]) for key in self._wanted}
        found = found if is_text_only else {key: without_empty(found[key]) for key in found}
        if self._filled(found[self._wanted[0]], tidy, np.arange(len(table)), {}) is not None:
            return None
        return Cells({name: found[str(at)] for name, at in self._chosen.items()}, block.reject)

    def split(self, block: Block) -> Cells:
        """Split a block, leaving out blank rows and rejecting malformed ones."""
        valid, rejects = block.decodable()
        faults = self._faults_in(block)
        tidy = self.tidy(valid.emptied(faults))
        rejects += [block.reject(index, reason) for index, reason in faults.items()]
        scan, plain, table, misfits = self._rows(tidy)
        rejects += [block.reject(index, "a quote is not closed") for index in scan.broken]
        starts = _first_lines(len(plain), scan)
        odd = starts[list(misfits)]
        skipped = self._are_skipped(plain, odd, "#" if self._remarks else "") if misfits else odd
        for index, count, is_skipped in zip(odd.tolist(), misfits.values(), skipped, strict=True):
            if not is_skipped:
                reason = f"it has {count} cell{'s' * (count != 1)}, not {self.width}"
                rejects.append(block.reject(index, reason))
        starts = np.delete(starts, list(misfits)) if misfits else starts
        if (keep := self._filled(whole(table[0]), plain, starts, scan.spans)) is not None:
            table, starts = table.filter(keep), starts[keep]

        def reject(row: int, reason: str) -> Reject:
            return block.reject(int(starts[row]), reason, scan.spans.get(int(starts[row]), 1))

        columns = {name: whole(table[str(place)]) for name, place in self._chosen.items()}
        return Cells(columns, reject, rejects)

    def _faults_in(self, block: Block) -> dict[int, str]:
        """Return the lines that are known to hold no data, by their index, with the reason."""
        if block.last and (start := self._totals_start(block.data)) < len(block.data):
            return {block.data.count(b"\n", 0, start): "it is a row of totals"}
        return {}

    def _padded(self, block: Block, spans: Mapping[int, int] | None = None) -> Block:
        """Add the delimiters of the cells that rows leave out, unless they span lines."""
        if self.least == self.width or not block.data:
            return block
        lines = bare = pc.ascii_rtrim(block.lines(), "\r\n")
        if (quote := self.dialect.quote) and quote.encode() in block.data:
            cell = f"(^|{re.escape(self.delimiter)}){quote}([^{quote}]|{quote * 2})*({quote}|$)"
            bare = pc.replace_substring_regex(lines, cell, r"\1")
        lacking = self.width - 1 - pc.count_substring(bare, self.delimiter).to_numpy()
        lacking[(lacking < 0) | (lacking > self.width - self.least)] = 0
        if self._remarks:
            lacking[truths(pc.starts_with(lines, "#"))] = 0
        for first, span in (spans or {}).items():
            lacking[first : first + span] = 0
        ends = pc.binary_repeat(self.delimiter, lacking)
        padded = pc.binary_join_element_wise(lines, ends, "\n", "")
        return Block(text_bytes(padded)[1], block.first_line)

    def _parsing(self, **options: object) -> csv.ParseOptions:
        quote = self.dialect.quote or False
        return csv.ParseOptions(
            delimiter=self.delimiter, quote_char=quote, ignore_empty_lines=False, **options
        )

    def _rows(self, block: Block) -> tuple[Scan, Block, pa.Table, dict[int, int]]:
        """Return the lines that are no rows, the block without the broken ones, and its rows."""
        for thorough in (False, True):
            scan = self._records.scan(block, thorough)
            plain = self._padded(block.emptied(scan.broken), scan.spans)
            table, misfits = self._read(plain.data)
            if len(table) + len(misfits) + sum(scan.spans.values()) - len(scan.spans) == len(plain):
                return scan, plain, table, misfits
        if (data := _LONE_RETURN.sub(b" ", block.data)) != block.data:
            return self._rows(Block(data, block.first_line))
        raise InputError(f"its quotes cannot be followed from line {block.first_line} on")

    def _read(self, data: bytes) -> tuple[pa.Table, dict[int, int]]:
        """Return the rows of the right width, and the width of each other row by its index."""
        misfits: dict[int, int] = {}

        def skip(row: csv.InvalidRow) -> str:
            misfits[row.number - 1] = row.actual_columns
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(data or b"\n"),
            csv.ReadOptions(column_names=self._keys, use_threads=False, block_size=len(data) + 1),
            self._parsing(newlines_in_values=True, invalid_row_handler=skip),
            self._as_text,
        )
        return table if data else table[:0], misfits

    def _filled(
        self, first: pa.Array, block: Block, starts: NDArray[np.int64], spans: dict[int, int]
    ) -> NDArray[np.bool_] | None:
        """Return which rows are neither blank nor a top line again; None if that is all."""
        doubts = [first.is_null()]
        if is_text(first.type):
            doubts.append(pc.ascii_is_space(first))
        if is_text(first.type) and self.top:
            cells = (self._records.cells(line + b"\n")[self._first :][:1] for line in self.top)
            doubts.append(pc.is_in(first, text_array(map("".join, cells))))
        if self._remarks and b"#" in block.data:
            doubts.append(pa.array(block.codes[block.edges[starts]] == ord("#")))
        doubtful = np.flatnonzero(reduce(np.logical_or, map(truths, doubts)))
        if spans:  # only its first line would be looked at
            doubtful = doubtful[~np.isin(starts[doubtful], list(spans))]
        if len(doubtful) == 0:
            return None
        keep = np.ones(len(first), np.bool_)
        keep[doubtful] = ~self._are_skipped(block, starts[doubtful])
        return None if keep.all() else keep

    @cached_property
    def _remarks(self) -> list[str]:
        """The first cells of the top lines that are remarks, such as `#datatype`."""
        remarks = (line for line in self.top if line.startswith(b"#") and line != self.header)
        return [line.decode().partition(self.delimiter)[0] for line in remarks]

    def _are_skipped(
        self, block: Block, indices: NDArray[np.int64], mark: str = ""
    ) -> NDArray[np.bool_]:
        """Tell which of some lines are blank, like one at the top, or begin with a `mark`."""
        end = "\r\n " + self.delimiter
        lines = pc.ascii_rtrim(block.lines().take(indices), end)
        tests = [
            pc.match_substring_regex(lines, self._blank),
            pc.is_in(lines, text_array(line.decode().rstrip(end) for line in self.top)),
        ]
        if mark:
            tests.append(pc.starts_with(lines, mark))
        elif self._remarks:
            firsts = pc.list_element(pc.split_pattern(lines, self.delimiter, max_splits=1), 0)
            tests.append(pc.is_in(firsts, text_array(self._remarks)))
        return np.logical_or.reduce(list(map(truths, tests)))  # type: ignore[no-any-return]


def _closed_by_arrow(last: pa.ChunkedArray) -> bool:
    """Tell whether a quote was open where Arrow cut its input, which it takes as closed there."""
    ends = (chunk[-1].as_py() for chunk in last.chunks if len(chunk))
    return is_text(last.type) and any(end and end.endswith("\n") for end in ends)


def _first_lines(count: int, scan: Scan) -> NDArray[np.int64]:
    later = [line for first, span in scan.spans.items() for line in range(first + 1, first + span)]
    return np.delete(np.arange(count), later) if later else np.arange(count)


def open_delimited(head: Block, needs: Needs, options: ReadOptions) -> DelimitedSplitter:
    """Find the dialect and the header in a file's first lines."""
    dialect = find_dialect(head, options.delimiter_mark)
    rows = _first_rows(head, dialect)
    if options.delimiter is None and _parts_items(dialect, rows, needs):
        dialect = find_dialect(head, None, but=dialect.delimiter)
        rows = _first_rows(head, dialect)
    one_column = options.delimiter is None and options.header is not False
    if one_column := one_column and _is_one_column(head, rows):
        dialect = replace(dialect, delimiter=";")
        rows = _first_rows(head, dialect)
    if not rows:
        raise InputError("it has no rows")
    layout = find_layout(rows, needs, options.header, at_top=options.skip_lines is not None)
    splitter = DelimitedSplitter(dialect, layout.names)
    splitter.lines_above, splitter.least = layout.lines_above, layout.least
    splitter.notes = _notes(layout, rows, options)
    header = layout.header
    if header and len(header.cells) == 1 and (one_column or splitter.width == 2):
        splitter.notes.append(
            f"{quoted(header.cells[0])} is taken as the name of the one column; "
            "if it is a title above two, give --no-header"
        )
    if header and len(header.cells) > 1 and header.end == header.start + 1 and _is_words(header):
        line = splitter.tidy(head.part(header.start, header.end)).data
        splitter.header = line.decode(errors="replace").rstrip("\r\n").encode()
        top = splitter.tidy(head.part(0, layout.lines_above)).data.decode(errors="replace")
        splitter.top = [line.encode() for line in top.split("\n") if line.strip()]
    total = _TOTAL % re.escape(dialect.delimiter.encode())
    if b"total" not in head.data.lower() or len(re.findall(total, head.data)) <= 1:
        splitter.totals = re.compile(total + rb'(?=[^\n]*\d)[-+\d.,;|"\t \r]*+\n[\s,;|]*+')
    widths = range(layout.least, splitter.width + 1)
    named = {fold_name(cell) for cell in header.cells} if header else set()
    splitter.evident = len(rows) > 1 and all(len(row.cells) in widths for row in rows[-2:])
    splitter.evident &= header is None or bool(named & set(map(fold_name, needs.named)))
    return splitter


def _is_words(header: Row) -> bool:
    return all(cell.strip("0123456789.,+-") for cell in header.cells if cell)


def _first_rows(head: Block, dialect: Dialect) -> list[Row]:
    records = Records(dialect)
    block = Block(dialect.tidy(head.data))
    scan = records.scan(block, thorough=True)
    broken, rows = set(scan.broken), []
    start = cells_seen = 0
    while start < len(block) and cells_seen < _JUDGED_CELLS:
        end = start + scan.spans.get(start, 1)
        cells = records.cells(block.part(start, end).data)
        cells_seen += check_width(len(cells))
        if any(cells) and start not in broken:
            rows.append(Row(start, end, cells))
        start = end
    return rows


def _parts_items(dialect: Dialect, rows: list[Row], needs: Needs) -> bool:
    """Tell whether a delimiter is rather what stands between the items of the job's column."""
    if dialect.delimiter != needs.separator:
        return False
    named = set(map(fold_name, needs.named))
    if any(re.fullmatch(r"x\d+", name) for name in named):
        return named == {"x0"} and not any(needs.separator in row.cells[0] for row in rows)
    return not any(len(row.cells) > 1 and named & set(map(fold_name, row.cells)) for row in rows)


def _is_one_column(head: Block, rows: list[Row]) -> bool:
    """Tell one name above numbers with decimal commas from a table of two columns."""
    if len(rows) < 2 or len(rows[0].cells) > 1 or all(len(row.cells) == 1 for row in rows):
        return False
    numbers = sum(bool(_COMMA_NUMBER.fullmatch(head.part(*row[:2]).data)) for row in rows[1:])
    row_names = [row.cells[0] for row in rows[1:] if len(row.cells) == 2]
    counted = len(rows) > 3 and row_names == list(map(str, range(1, len(rows))))
    return numbers >= 0.9 * (len(rows) - 1) and not counted and rows[1].start == rows[0].end


def _notes(layout: Layout, rows: list[Row], options: ReadOptions) -> list[str]:
    notes = []
    top = layout.header.start if layout.header else layout.lines_above
    if titles := [row for row in rows if row.start < top]:
        notes.append(
            f"{len(titles)} line{'s' * (len(titles) > 1)} above the table skipped, from "
            f"{quoted(titles[0].cells[0])} on; --skip-lines sets how many"
        )
    if below := layout.annotations:
        notes.append(
            f"{len(below)} line{'s' * (len(below) > 1)} of units or the like below the header "
            f"skipped, from {quoted(next(filter(None, below[0].cells)))} on"
        )
    if layout.header is None and options.header is None:
        notes.append("no header was found, so the columns are x0, x1, …; --header takes one")
    return notes
