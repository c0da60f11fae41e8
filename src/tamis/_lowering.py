"""Numba's step from typed code to LLVM's, with short forms of what kernels do most.

Numba copies an array's description to the stack at each use and leaves LLVM to undo that. Writing,
printing, parsing and optimising those copies is a third of a first run.
"""

import operator
from typing import Any

from numba import types
from numba.core import cgutils, compiler_machinery, ir, lowering, typed_passes


def part_of(context: Any, builder: Any, array_type: Any, array: Any, name: str) -> Any:
    """Return an array's `data`, `shape`, `nitems` or `itemsize`."""
    return context.data_model_manager[array_type].get(builder, array, name)


class _Lower(lowering.Lower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        if not self.context.enable_nrt:
            # What only the first block sets needs no place on the stack.
            first, *others = (
                [assign.target.name for assign in block.find_insts(ir.Assign)]
                for _, block in sorted(self.blocks.items())
            )
            once = {name for name in first if first.count(name) == 1}
            self._singly_assigned_vars |= once.difference(*others)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op in ("getitem", "static_getitem"):
            index = expr.index if expr.op == "getitem" else expr.index_var
            if index is not None and self._is_element(expr.value, index):
                array_type = self.typeof(expr.value.name)
                address, align = self._address(expr.value, index)
                item = self.context.unpack_value(self.builder, array_type.dtype, address, align)
                return self.context.cast(self.builder, item, array_type.dtype, resty)
        elif expr.op == "getattr" and expr.attr == "shape" and self._is_array(expr.value):
            return self._part(expr.value, "shape")
        return super().lower_expr(resty, expr)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        if not self._is_element(target, index):
            return super().lower_setitem(target, index, value, signature)
        dtype, item = self.typeof(target.name).dtype, self._cast_var(value, signature.args[2])
        item = self.context.cast(self.builder, item, signature.args[2], dtype)
        return self.context.pack_value(self.builder, dtype, item, *self._address(target, index))

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        # Numba would type it up to four times more, in search of a form that only powers have.
        signature = self.fndesc.calltypes[expr]
        plain = set(map(type, signature.args)) <= {types.Integer, types.Float}
        if not plain or op in (operator.pow, operator.ipow):
            return super().lower_binop(resty, expr, op)
        operands = list(map(self._cast_var, (expr.lhs, expr.rhs), signature.args))
        result = self.context.get_function(op, signature)(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def _is_array(self, variable: Any) -> bool:
        return isinstance(self.typeof(variable.name), types.Array)

    def _is_element(self, array: Any, index: Any) -> bool:
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        kinds = index_type.types if isinstance(index_type, types.BaseTuple) else (index_type,)
        return (
            self._is_array(array)
            and (array_type.layout, array_type.ndim) == ("C", len(kinds))
            and all(isinstance(kind, types.Integer) for kind in kinds)
        )

    def _part(self, array: Any, name: str) -> Any:
        array_type = self.typeof(array.name)
        return part_of(self.context, self.builder, array_type, self.loadvar(array.name), name)

    def _address(self, array: Any, index: Any) -> tuple[Any, int | None]:
        """Return where an element lies, and its alignment if that is not its type's."""
        context, builder = self.context, self.builder
        index_type, value = self.typeof(index.name), self.loadvar(index.name)
        indices = [(value, index_type)]
        if isinstance(index_type, types.BaseTuple):
            indices = list(zip(cgutils.unpack_tuple(builder, value), index_type, strict=True))
        shape, flat = self._part(array, "shape"), None
        for axis, (given, kind) in enumerate(indices):
            length = builder.extract_value(shape, axis)
            at = context.cast(builder, given, kind, types.intp if kind.signed else types.uintp)
            if kind.signed and getattr(kind, "literal_value", -1) < 0:
                from_end = builder.icmp_signed("<", at, at.type(0))
                at = builder.select(from_end, builder.add(at, length), at)
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, at, length, axis)
            flat = at if flat is None else builder.add(builder.mul(flat, length), at)
        aligned = self.typeof(array.name).aligned
        return builder.gep(self._part(array, "data"), [flat]), None if aligned else 1


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    """The compiler's pass."""

    _name = "tamis_lowering"
    lowering_class = _Lower
