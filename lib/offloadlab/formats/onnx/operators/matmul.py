"""Matrix products, and the bias that may follow one."""

from offloadlab.base.errors import ModelError
from offloadlab.formats.onnx.draft import Draft, Operand
from offloadlab.formats.onnx.operators.reading import ReadContext, constant
from offloadlab.formats.onnx.operators.registry import register, register_writer
from offloadlab.formats.onnx.operators.writing import biased, cannot_write, shaped
from offloadlab.formats.variants import opaque_unless
from offloadlab.ir import Node, TensorType, Value


def _transposed(ctx: ReadContext, matrices: Value) -> Value:
    rank = matrices.type.rank
    return (
        ctx.emit("transpose", matrices, axes=(*range(rank - 2), rank - 1, rank - 2)) if rank > 1 else matrices
    )


def read_matmul(ctx: ReadContext, a: Value, b: Value, stored: TensorType | None = None, /) -> Value:
    if b.is_constant and b.type.rank == 2 and a.type.rank >= 2 and b.type.size:
        if a.shape[-1] != b.shape[0]:
            raise ModelError(f"Matrices of shapes {a.shape} and {b.shape} cannot be multiplied.")
        attrs = {"activation": "none", "keep_dims": a.type.rank > 2}
        return ctx.emit("dense", a, _transposed(ctx, b), None, stored=stored, **attrs)
    return ctx.emit("batch_matmul", a, b, stored=stored, transpose_a=False, transpose_b=False)


def _write_matmul(draft: Draft, node: Node) -> Operand:
    def matrices(x: Value, transposed: bool) -> Operand:
        rank = x.type.rank
        return draft.transpose(x, (*range(rank - 2), rank - 1, rank - 2)) if transposed and rank > 1 else x

    a, b = node.operands
    return draft.add("MatMul", matrices(a, node.attrs["transpose_a"]), matrices(b, node.attrs["transpose_b"]))


register("MatMul", "batch_matmul", read=read_matmul, write=_write_matmul)


def dense_operands(
    ctx: ReadContext, a: Value, b: Value, transpose_a: int, transpose_b: int
) -> tuple[Value, Value]:
    """A Gemm's two matrices as the data and the weights of `dense`."""
    x, w = _transposed(ctx, a) if transpose_a else a, b if transpose_b else _transposed(ctx, b)
    if w.type.rank != 2 or x.shape[-1:] != w.shape[1:]:
        raise ModelError(f"Matrices of shapes {a.shape} and {b.shape} cannot be multiplied in this way.")
    return x, w


def is_bias(addend: Value, w: Value) -> bool:
    return addend.shape in ((w.shape[0],), (1, w.shape[0]))


def _read_gemm(
    ctx: ReadContext,
    a: Value,
    b: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    opaque_unless(a.type.is_float or (alpha, beta) == (1, 1))
    opaque_unless(b.type.size)

    def times(value: Value, factor: float) -> Value:
        return value if factor == 1 else ctx.emit("multiply", value, constant(factor, value.dtype))

    def dense(bias: Value | None) -> Value:
        return ctx.emit("dense", x, w, bias, stored=a.type, activation="none", keep_dims=x.type.rank != 2)

    x, w = dense_operands(ctx, a, b, transA, transB)
    if addend is None or beta == 0:
        return times(dense(None), alpha)
    if alpha == 1 and is_bias(addend, w):
        return dense(ctx.shaped(times(addend, beta), w.shape[:1]))
    return ctx.emit("add", times(dense(None), alpha), times(addend, beta))


def _write_dense(draft: Draft, node: Node) -> Operand:
    x, w, bias = node.input(0), node.input(1), node.optional_input(2)
    if not x.type.is_float:
        raise cannot_write(node, "its data is not float")
    if node.output.type.rank != 2:
        return biased(draft, draft.add("MatMul", x, draft.transpose(w, (1, 0))), bias, 0)
    rows = shaped(draft, x, (node.output.shape[0], w.shape[1]))
    return draft.add("Gemm", rows, w, bias and shaped(draft, bias, w.shape[:1]), transB=1)


register("Gemm", "dense", read=_read_gemm, write=_write_dense)


def _write_bias_add(draft: Draft, node: Node) -> Operand:
    x, bias = node.operands
    return biased(draft, x, bias, x.type.rank - 1 - node.attrs["axis"])


register_writer("bias_add", write=_write_bias_add)
