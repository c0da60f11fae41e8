"""Logs, whose lines a regular expression splits. A web server's need no pattern from the user."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from tamis.columns.buffers import truths, without_empty
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources.blocks import Block, Cells, Splitter
from tamis.sources.lines import filled_lines
from tamis.sources.naming import choose

_TEXT = r'(?:[^"\\]|\\.)*'
# The common and combined formats, with the virtual host that may lead and whatever may follow.
_WEB_LOG = (
    r"^(?:(?P<host>\S*[^\s,]) )??(?P<client>[^\s,]+)(?:, \S+)* (?P<identity>\S+) (?P<user>\S+) "
    r'\[(?P<time>[^\]]+)\] "(?P<request>(?P<method>[A-Z]+) (?P<path>(?:[^"\\ ]|\\.)+)'
    rf'(?: (?P<protocol>HTTP/[\d.]+))?|{_TEXT})" (?P<status>\d\d\d|-) (?P<bytes>\d+|-)'
    r"(?:\s|$)"
)
_COMBINED = rf'(?:"(?P<referrer>{_TEXT})" "(?P<agent>{_TEXT})")?'
_SELDOM_USED = ("host", "identity", "request")
# The names that the fields have when a line is split at its spaces.
_POSITIONS = {
    "x0": "client", "x1": "identity", "x2": "user", "x3": "time", "x5": "request", "x6": "status",
    "x7": "bytes", "x8": "referrer", "x9": "agent",
}  # fmt: skip
_GROUP = re.compile(
    r"\\Q.*?\\E|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|(\((?:\?P?<(\w+)>|(?!\?)))"
)
_JUDGED_LINES = 32


def is_web_log(head: Block) -> bool:
    """Tell whether most of the first lines are a web server's, in the common format or its like."""
    if b'] "' not in head.data:
        return False
    lines, _ = filled_lines(head.part(0, _JUDGED_LINES).decodable()[0])
    return bool(2 * truths(pc.match_substring_regex(lines, _WEB_LOG)).sum() >= max(len(lines), 1))


class LogSplitter(Splitter):
    r"""Gives a column for each named group of a pattern, and rejects the lines that lack a match.

    >>> splitter = LogSplitter(r"(\w+)=(?P<load>\d+)")
    >>> splitter.select(Needs())
    >>> splitter.split(Block(b"load=7\n")).columns["load"].to_pylist()
    ['7']
    """

    few_lines = 1 << 19

    def __init__(self, pattern: str | None) -> None:
        self._is_web, self._pattern = pattern is None, pattern or _WEB_LOG + _COMBINED
        self._groups = [hit[2] for hit in _GROUP.finditer(self._pattern) if hit[2]]
        if not self._groups or len(set(self._groups)) < len(self._groups):
            raise InputError(
                "--pattern needs groups with names of their own, such as (?P<user>\\S+)"
            )
        try:
            pc.extract_regex(pa.array([""]), self._capturing(self._groups))
        except pa.ArrowInvalid as error:
            cause = str(error).removeprefix("Invalid regular expression: ")
            raise InputError(f"--pattern is not a regular expression of RE2's: {cause}") from None
        super().__init__(len(self._groups))

    def select(self, needs: Needs) -> None:
        """Choose the groups to capture. Each one more costs time."""
        groups: list[str] = self._groups
        names = groups
        if self._is_web:
            asked = [name for name in _POSITIONS if name in needs.named]
            names, groups = [*groups, *asked], [*groups, *map(_POSITIONS.__getitem__, asked)]
        chosen = choose(names, needs)
        self._chosen = {
            name: groups[place]
            for name, place in chosen.items()
            if name in needs.named or not (self._is_web and name in _SELDOM_USED)
        }
        self._regex = self._capturing(self._chosen.values())
        if self._is_web:
            kinds = {"status": "texts", "bytes": "numbers"}
            self.declared = {name: kinds[of] for name, of in self._chosen.items() if of in kinds}

    def split(self, block: Block) -> Cells:
        """Split the lines that match."""
        valid, rejects = block.decodable()
        lines, places = filled_lines(valid)
        found = pc.extract_regex(lines, self._regex)
        if found.null_count:
            form = "a common or combined log's line" if self._is_web else "matched by --pattern"
            missed = truths(found.is_null())
            wordy = missed & ~truths(pc.ascii_is_space(lines))
            rejects += [block.reject(at, f"it is not {form}") for at in places[wordy].tolist()]
            found, places = found.drop_null(), places[~missed]
        columns = {name: without_empty(found.field(of)) for name, of in self._chosen.items()}
        return Cells(columns, lambda row, reason: block.reject(int(places[row]), reason), rejects)

    def _capturing(self, groups: Collection[str]) -> str:
        """Return the pattern with only these groups, since Arrow wants a name for each."""

        def opening(hit: re.Match[str]) -> str:
            return hit[0] if not hit[1] else f"(?P<{hit[2]}>" if hit[2] in groups else "(?:"

        # A web log's last two fields are most of its bytes, and so of the time that a match takes.
        is_short = self._is_web and {"referrer", "agent"}.isdisjoint(groups)
        return _GROUP.sub(opening, _WEB_LOG if is_short else self._pattern)
