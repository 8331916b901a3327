"""Vector instructions over rows of bytes, whose length is a multiple of 64."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nearkit.kernels.native import LINE, llvm_call

_BYTE, _INT64 = ir.IntType(8), ir.IntType(64)
_BYTES = ir.VectorType(_BYTE, LINE)


def _load(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.load(builder.inttoptr(builder.add(address, offset), _BYTES.as_pointer()), align=1)


@intrinsic
def largest_gap(typing: Any, a: Any, b: Any, size: Any, both_ways: Any) -> Any:
    """The most by which a byte at address `a` exceeds its fellow at `b`; or, both ways, differs from it."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        def lanewise(name: str, *operands: ir.Value) -> ir.Value:
            return llvm_call(builder, f"llvm.{name}.v{LINE}i8", _BYTES, *operands)

        over, under = (cgutils.alloca_once(builder, _BYTES) for _ in range(2))
        for largest in (over, under):
            builder.store(_BYTES(None), largest)
        with cgutils.for_range_slice(builder, _INT64(0), args[2], _INT64(LINE)) as (at, _):
            x, y = _load(builder, args[0], at), _load(builder, args[1], at)
            builder.store(lanewise("umax", builder.load(over), lanewise("usub.sat", x, y)), over)
            builder.store(lanewise("umax", builder.load(under), lanewise("usub.sat", y, x)), under)
        gaps = lanewise(
            "umax", builder.load(over), builder.select(args[3], builder.load(under), _BYTES(None))
        )
        return builder.zext(llvm_call(builder, f"llvm.vector.reduce.umax.v{LINE}i8", _BYTE, gaps), _INT64)

    return types.int64(types.int64, types.int64, types.int64, types.boolean), emit
