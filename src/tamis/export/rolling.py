"""Work on lanes as loops over the 16, for a processor that has no floating point.

There LLVM makes 16 calls of each operation on lanes, which would be half of a classifier's code.
Here each value of lanes gets a slot on the stack, and each run of operations becomes one loop that
reads and writes slots. LLVM then drops the slots that only their own loop reads. Any other
instruction takes its lanes whole from their slots, so no result changes.
"""

import re
from collections import Counter, defaultdict
from itertools import count

import llvmlite.binding as llvm

from tamis.jit.lanes import LANES

_TYPE = rf"<{LANES} x (\w+)>"
_VALUE = r"%lanes\.\d+\.\w+"  # its name ends in the type of one lane
_TABLE = rf"<\w+ [^,<>]+(?:, \w+ [^,<>]+){{{LANES - 1}}}>"
_FIRST_LANE = rf"({_VALUE}) = insertelement .*> poison, \w+ (\S+), i\d+ 0\n"
_SPLAT = rf"shufflevector \S+ x \S+ ({_VALUE}), .* <{LANES} x i32> zeroinitializer"
_LANEWISE = (
    r"(f?(add|sub|mul)|f(div|neg|cmp)|[al]shr|select|[sz]ext|trunc|[su]itofp|fptosi"
    rf"|bitcast <{LANES} x|call [^@]*@llvm\.(sqrt|fabs))\b"
)
_NO_MEMCPY = '"no-builtins"'  # or a loop may become a call of one that copies byte by byte
_FEW_SLOTS = 12


def rolled(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Return a module that has not been optimised yet, with loops for its work on lanes."""
    _simplify(module, machine)
    numbers, tables = count(), dict[str, str]()
    for instruction in (one for f in module.functions for b in f.blocks for one in b.instructions):
        if found := re.fullmatch(_TYPE, str(instruction.type)):
            instruction.name = f"lanes.{next(numbers)}.{found[1]}"
    text = re.sub(
        r"^(define [^\n]*){\n(.*?)\n}$",
        lambda found: _function(found[1], _Body(found[2], tables)),
        str(module).replace(", align 64", ", align 4"),
        flags=re.MULTILINE | re.DOTALL,
    )
    named = (f"{name} = private constant {table}, align 4" for table, name in tables.items())
    return llvm.parse_assembly("\n".join([text, *named]))


def _function(heading: str, body: "_Body") -> str:
    """One with many slots keeps its own frame. In its caller's, they would lie under each call."""
    return f"{heading}{_NO_MEMCPY}{' noinline' * (body.slots > _FEW_SLOTS)} {{\n{body.rolled()}\n}}"


def _simplify(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Leave no lanes in a parameter, a tuple or a variable. Other functions keep their frames."""
    for function in module.functions:
        if not function.is_declaration and re.search(_TYPE, str(function.global_value_type)):
            function.add_function_attribute("alwaysinline")
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    for _ in range(2):
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.add_break_critical_edges_pass()  # so that each way into a phi has a place for its copy
    passes.add_instruction_namer_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


class _Body:
    """The text of one function. The constant lanes that it reads get their names in `tables`."""

    def __init__(self, text: str, tables: dict[str, str]) -> None:
        self._text, self._tables, self._numbers = text, tables, count()
        self._splats = dict(re.findall(_FIRST_LANE, text))
        self._mentions = Counter(re.findall(_VALUE, text))
        self.slots = len(self._mentions)
        self._copies = defaultdict[str, list[tuple[str, str]]](list)  # into phis, by block
        for phi, ways in re.findall(rf"({_VALUE}) = phi (.*)", text):
            for value, label in re.findall(r"\[ (.*?), %(\S+) \]", ways):
                self._copies[label] += [(phi, value)] * (value != phi)
        self._lines: list[str] = []  # of the block in hand
        self._loop: list[str] = []  # the body of the loop that will follow them

    def rolled(self) -> str:
        """Return the new text."""
        blocks = [self._block(text) for text in self._text.split("\n\n")]
        blocks[0][1:1] = [
            f"{value}.slot = alloca [{LANES} x {_kind(value)}], align 4" for value in self._mentions
        ]
        return "\n".join(line for block in blocks for line in block)

    def _block(self, text: str) -> list[str]:
        heading, *lines, last = re.split(r"\n  (?=[^ \]])", text)
        label, self._lines = heading.partition(":")[0], []
        for line in sorted(lines, key=lambda line: " = alloca " not in line):
            self._add(line)
        for phi, lane in [(phi, self._lane_of(value)) for phi, value in self._copies[label]]:
            self._keep(phi, lane)
        self._end_loop()
        here = Counter(re.findall(_VALUE, " ".join(one for one in lines if " = phi " not in one)))
        for value in here:
            if here[value] == self._mentions[value]:
                self._share_slot(value)
        return [heading, *self._lines, f"br label %{_end_of(label)}", f"{_end_of(label)}:", last]

    def _share_slot(self, value: str) -> None:
        """Tell LLVM when a slot that no other block uses is free for other values."""
        uses = [at for at, line in enumerate(self._lines) if f"{value}.slot" in line]
        start, end = (
            f"call void @llvm.lifetime.{e}.p0(ptr {value}.slot)" for e in ("start", "end")
        )
        self._lines[uses[0]] = f"{start}\n{self._lines[uses[0]]}"
        self._lines[uses[-1]] += f"\n{end}"

    def _add(self, line: str) -> None:
        value, _, rest = line.partition(" = ") if re.match(_VALUE, line) else ("", "", line)
        if " = phi " in line:
            ends = re.sub(r", %(\S+) \]", lambda way: f", %{_end_of(way[1])} ]", line)
            self._lines += [] if value else [ends]
        elif found := re.fullmatch(rf"store {_TYPE} ({_VALUE}), ptr (.*), align \d+", rest):
            self._end_loop()  # it has a loop of its own, as it may overlap what the others read
            self._write(found[3], found[1], self._lane_of(found[2]))
            self._end_loop()
        elif found := re.fullmatch(rf"load {_TYPE}, ptr (.*), align \d+", rest):
            self._keep(value, self._read(found[2], found[1]))
        elif (found := re.fullmatch(_SPLAT, rest)) and found[1] in self._splats:
            self._keep(value, self._splats[found[1]])
        elif value and re.match(_LANEWISE, rest):
            rest = re.sub(rf"{_VALUE}|{_TABLE}|splat \(.*?\)", lambda v: self._lane_of(v[0]), rest)
            rest = re.sub(_TYPE, r"\1", rest).replace(f".v{LANES}f32", ".f32")
            self._keep(value, self._emit(self._loop, rest))
        else:
            self._add_whole(line, value)

    def _add_whole(self, line: str, value: str) -> None:
        """Add an instruction as it is: before the loop in hand, unless it must follow that."""
        in_loop = set(re.findall(_VALUE, " ".join(self._loop)))
        if in_loop.intersection(re.findall(_VALUE, line)) or re.search(r"\b(store|call) ", line):
            self._end_loop()
        if found := re.fullmatch(rf"(.*) = extractelement {_TYPE} ({_VALUE}), (.*)", line):
            name, kind, lanes, index = found.groups()
            place = self._emit(self._lines, f"getelementptr {kind}, ptr {lanes}.slot, {index}")
            self._lines.append(f"{name} = load {kind}, ptr {place}")
            return
        self._lines.append(
            re.sub(_VALUE, lambda v: value if v[0] == value else self._whole(v[0]), line)
        )
        if value:
            whole, kind = value, _kind(value)
            if kind == "i1":
                whole, kind = (
                    self._emit(self._lines, f"zext {_of(kind)} {value} to {_of('i8')}"),
                    "i8",
                )
            self._lines.append(f"store {_of(kind)} {whole}, ptr {value}.slot, align 4")

    def _whole(self, value: str) -> str:
        """Load all of a slot. There a flag takes a byte, and in lanes a bit."""
        if (kind := _kind(value)) != "i1":
            return self._emit(self._lines, f"load {_of(kind)}, ptr {value}.slot, align 4")
        flags = self._emit(self._lines, f"load {_of('i8')}, ptr {value}.slot, align 4")
        return self._emit(self._lines, f"trunc {_of('i8')} {flags} to {_of(kind)}")

    def _lane_of(self, value: str) -> str:
        """Return what stands for a value, or for a constant, inside the loop."""
        if re.fullmatch(_VALUE, value):
            return self._read(f"{value}.slot", _kind(value))
        if re.fullmatch(_TABLE, value):
            kind = value[1:].partition(" ")[0]
            name = self._tables.setdefault(f"{_of(kind)} {value}", f"@lanes.{len(self._tables)}")
            return self._read(name, kind)
        return re.sub(r"splat \(\w+ (.*)\)", r"\1", value)

    def _keep(self, value: str, lane: str) -> None:
        self._write(f"{value}.slot", _kind(value), lane)

    def _read(self, address: str, kind: str) -> str:
        return self._emit(self._loop, f"load {kind}, ptr {self._place(address, kind)}")

    def _write(self, address: str, kind: str, lane: str) -> None:
        self._loop.append(f"store {kind} {lane}, ptr {self._place(address, kind)}")

    def _place(self, address: str, kind: str) -> str:
        return self._emit(self._loop, f"getelementptr inbounds {kind}, ptr {address}, i32 %LANE")

    def _emit(self, lines: list[str], instruction: str) -> str:
        name = f"%rolled.{next(self._numbers)}"
        lines.append(f"{name} = {instruction}")
        return name

    def _end_loop(self) -> None:
        if not self._loop:
            return
        loop = f"rolled.{next(self._numbers)}"
        lines = [
            f"br label %{loop}.start\n{loop}.start:\nbr label %{loop}\n{loop}:",
            f"%{loop}.lane = phi i32 [0, %{loop}.start], [%{loop}.next, %{loop}]",
            *(line.replace("%LANE", f"%{loop}.lane") for line in self._loop),
            f"%{loop}.next = add i32 %{loop}.lane, 1",
            f"%{loop}.done = icmp eq i32 %{loop}.next, {LANES}",
            f"br i1 %{loop}.done, label %{loop}.end, label %{loop}\n{loop}.end:",
        ]
        self._lines.append("\n".join(lines))
        self._loop = []


def _kind(value: str) -> str:
    return value.rpartition(".")[2]


def _of(kind: str) -> str:
    return f"<{LANES} x {kind}>"


def _end_of(label: str) -> str:
    """Return the label of the part of a block that follows its loops."""
    return '"{}.rolled"'.format(label.strip('"'))
