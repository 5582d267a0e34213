"""The floats that ONNX Runtime and its providers compute with fewer bits than their types say."""

from collections.abc import Iterator, Sequence

from offloadlab.base.words import listing
from offloadlab.ir import OPAQUE, Node
from offloadlab.ops.composite import COMPOSITE
from offloadlab.ops.products import PRODUCTS
from offloadlab.partitioning import Tolerance
from offloadlab.units import Unit
from offloadlab.workers.onnxruntime import Provider

QNN = "QNNExecutionProvider"

INT8_LEVEL = 4
"""The `accuracy_level` at which MatMulNBits rounds its input to int8."""
_EFFECT = (
    "to int8, with one scale for each block of inputs, so one large input coarsens its whole block. "
    "The reference computes in floats, and so shows that error."
)


def precision_of(provider: Provider, hardware: str = "") -> str:
    """What a provider computes a float32 model in, by its documented options and their defaults."""
    options = {key: value.lower() for key, value in provider.options}

    def is_on(option: str, default: str = "0") -> bool:
        return options.get(option, default) in ("1", "true")

    match provider.name.removesuffix("ExecutionProvider"):
        case "CUDA":
            return "tf32" if is_on("use_tf32", "1") else "float32"
        case "Tensorrt" | "NvTensorRTRTX":
            return (
                "bfloat16" if is_on("trt_bf16_enable") else "float16" if is_on("trt_fp16_enable") else "tf32"
            )
        case "MIGraphX" if is_on("migraphx_bf16_enable") or is_on("migraphx_fp16_enable"):
            return "bfloat16" if is_on("migraphx_bf16_enable") else "float16"
        case "OpenVINO":
            device = options.get("device_type", hardware.lower())
            usual = "fp16" if device.startswith(("gpu", "npu")) else "fp32"
            return "float16" if options.get("precision", usual) == "fp16" else "float32"
        # Without a chip to compile for, the x86 backend keeps float32.
        case "QNN" if _is_hexagon(provider) and (hardware == "NPU" or options.get("soc_model", "0") != "0"):
            return "bfloat16" if is_on("htp_bf16_enable") else "float16"
    return "float32"


def tolerance_for(unit: Unit, precision: str) -> Tolerance:
    """TF32 is a mode of matrix products only. An operator that we do not know may hold one."""
    has_floats = any(value.type.is_float for value in (*unit.inputs, *unit.outputs))
    multiplies = any(node.op in (*PRODUCTS, OPAQUE, COMPOSITE) for node in unit.fused)
    return (
        Tolerance(precision=precision) if has_floats and (multiplies or precision != "tf32") else Tolerance()
    )


def is_emulated(provider: Provider, hardware: str) -> bool:
    return _is_hexagon(provider) and hardware != "NPU"


def _is_hexagon(provider: Provider) -> bool:
    options = dict(provider.options)
    backend = options.get("backend_type") or options.get("backend_path", "htp")
    return provider.name == QNN and "htp" in backend.rpartition("/")[2].lower()


def precision_notes(units: Sequence[Unit], fused_level: int) -> Iterator[str]:
    """`fused_level` is the accuracy level of the MatMulNBits that the optimiser makes itself."""
    nodes = [unit.view for unit in units if not unit.view.is_folded]
    if asked := [node for node in nodes if node.attrs.get("accuracy_level") == INT8_LEVEL]:
        yield (
            f"With accuracy_level=4, ONNX Runtime rounds the input of {listing(asked, most=3)} {_EFFECT} "
            "To avoid it, quantize the model with accuracy_level=1."
        )
    if fused_level == INT8_LEVEL and (fused := list(filter(_has_only_quantized_weights, nodes))):
        yield (
            f"ONNX Runtime may turn {listing(fused, most=3)} into MatMulNBits, and round the input {_EFFECT} "
            "The option qdq_matmulnbits_accuracy_level=1 prevents it, here and as a session option."
        )


def _has_only_quantized_weights(node: Node) -> bool:
    if node.op != "dense" or not node.input(0).type.is_float:
        return False
    maker = node.input(1).made_by
    # The reader transposes a MatMul's weights, with a node that bears the MatMul's label.
    while maker and maker.op == "transpose":
        maker = maker.input(0).made_by
    return maker is not None and maker.label.endswith("DequantizeLinear")
