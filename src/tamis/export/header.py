"""The C header of an exported model. Users' names stand in it only as strings and identifiers."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from tamis.columns.encoding import Encoding
from tamis.miners.features.device import Function, Program

_LONGEST_NAME = 40


def identifier(text: str) -> str:
    """Return the letters and digits of a name, for C.

    >>> identifier("Température (°C)")
    'Temperature_C'
    """
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[A-Za-z0-9]+", plain))[:_LONGEST_NAME].rstrip("_")


def header(name: str, about: str, program: Program, encoding: Encoding, saved: int) -> str:
    """Return the header. `about` is our own text, and `saved` the size of the model's snapshot."""
    big, columns = name.upper(), encoding.inputs
    taken = {f"{big}_{word}" for word in ("H", "COLUMNS", "SAVED_BYTES")}
    taken |= {
        f"{big}_{what}_{word}".upper()
        for what in ("column", *program.names)
        for word in ("COUNT", "NAMES")
    }
    parts = [
        _comment(about),
        f"#ifndef {big}_H\n#define {big}_H\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        _comment(
            f"A row is {big}_COLUMNS floats, in their own units, at these places. "
            "Give NAN for a reading that is missing."
        ),
        f"#define {big}_COLUMNS {len(columns)}",
        *_constants(f"{big}_COLUMN", columns, taken, listed=True),
    ]
    for column, categories in zip(encoding.features[::-1], encoding.categories[::-1], strict=False):
        parts.append(
            _comment(
                f"The values of column {columns.index(column)}. Number any others on from them."
            )
        )
        prefix = "_".join(filter(None, (big, identifier(column).upper())))
        parts += _constants(prefix, list(categories.codes), taken, listed=False)
    for what, names in program.names.items():
        parts.append(_comment(f"The number of each {what}."))
        parts += _constants(f"{big}_{what.upper()}", names, taken, listed=True)
    for function in program.functions:
        parts += [_comment(function.about), f"{_declaration(name, function)};\n"]
    parts.append(_comment("Return how many calls were refused, as their number was out of range."))
    parts.append(f"int {name}_refused(void);\n")
    parts += _saving(name, saved) if saved else []
    return "\n".join([*parts, "#ifdef __cplusplus\n}\n#endif\n#endif\n"])


def _saving(name: str, size: int) -> list[str]:
    constant = f"{name.upper()}_SAVED_BYTES"
    return [
        _comment(
            f"Return the model as {constant} bytes with a checksum, which tamis.load opens. "
            "They are the model's own memory, so write them out before the next call."
        ),
        f"#define {constant} {size}\nconst void *{name}_save(void);\n",
        _comment(
            "Go on from saved bytes, and return 1. If they are damaged, or are of a model with "
            "other columns or options, change nothing and return 0."
        ),
        f"int {name}_restore(const void *bytes, int size);\n",
    ]


def _constants(prefix: str, names: Sequence[Any], taken: set[str], listed: bool) -> Iterator[str]:
    for code, name in enumerate(names):
        constant = f"{prefix}_{identifier(str(name)).upper() or code}"
        while constant in taken:
            constant += f"_{code}"
        taken.add(constant)
        yield f"#define {constant} {code} /* {_string(str(name)[:200])} */"
    if listed:
        yield f"#define {prefix}_COUNT {len(names)}"
        yield f"#define {prefix}_NAMES {{{', '.join(_string(str(name)) for name in names)}}}"
    yield ""


def _declaration(name: str, function: Function) -> str:
    parameters = ["const float *row"] * function.takes_row
    parameters += [f"{function.given.type} {function.given.name}"] if function.given else []
    parameters += ["float {}[{}]".format(*function.out)] if function.out else []
    return f"{function.returns} {name}_{function.name}({', '.join(parameters) or 'void'})"


def _string(text: str) -> str:
    """Return a C string that can end neither itself nor a comment, and holds no trigraph."""
    data = text.encode(errors="replace")
    safe = re.sub(rb"[^ -~]|[\\\"?*]", lambda found: b"\\%03o" % found[0][0], data)
    return f'"{safe.decode()}"'


def _comment(text: str) -> str:
    lines = [line for part in text.split("\n") for line in textwrap.wrap(part, 90) or [""]]
    return "/* " + "\n * ".join(lines).replace(" \n", "\n") + " */"
