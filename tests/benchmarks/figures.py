"""Prints the tables of docs/figures.md that are about results: `python -m tests.benchmarks.figures NAME…`."""

import sys
import warnings

import numpy as np
import onnx.parser

import offloadlab as ol
from tests.benchmarks.bench_fix import detector
from tests.support.needs import corpus

MOVENET = "movenet_lightning_int8.tflite"
MODELS = {
    "Anomaly detection int8": "anomaly_int8.tflite",
    "KWS int8": "kws_int8.tflite",
    "ResNet-8 int8": "resnet8_int8.tflite",
    "VWW int8": "vww_int8.tflite",
    "MobileNet v2 int8": "mobilenet_v2_224_int8.tflite",
    "YOLO face int8": "yolo_face_int8.tflite",
    "MoveNet int8": MOVENET,
    "DeepLab v3 uint8": "deeplabv3_dm05_uint8.tflite",
    "DS-CNN int16x8": "ds_cnn_small_int16x8.tflite",
    "ResNet-8 float32": "resnet8_float32.tflite",
    "BlazeFace float16": "blazeface_float16.tflite",
}
FLOAT_ONNX = {"MNIST": "mnist.onnx", "UltraFace RFB-320": "ultraface_rfb_320.onnx"}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def placed(plan, placement):
    return sum(operator.placement == placement for operator in plan.operators)


def outcome(graph, target):
    plan = ol.partition(graph, target)
    return f"{placed(plan, 'accelerator')}, `{ol.compare(plan).verdict}`" if plan.regions else 0


def on_targets(*targets):
    for name, file in MODELS.items():
        graph = ol.load(corpus(file))
        operators = len(graph.nodes) - placed(ol.partition(graph, "xnnpack"), "folded")
        row(name, operators, *(outcome(graph, target) for target in targets))


def real():
    on_targets("xnnpack", "ethos-u55-128", "ethos-u85-256")


def acl():
    on_targets("acl", "armnn")


def in_tflite(source):
    graph = ol.convert(source, "tflite")
    is_quantized = any(value.quant for node in graph.nodes for value in node.outputs)
    return graph if is_quantized else ol.quantize(graph, ol.examples.random_dataset(source))


def converted():
    for name, file in {**FLOAT_ONNX, "ShuffleNet v2, QLinear": "shufflenet_v2_qlinear.onnx"}.items():
        graph = in_tflite(ol.load(corpus(file)))
        plans = [ol.partition(graph, target) for target in ("ethos-u55-256", "ethos-u85-256")]
        cells = (f"{placed(p, 'accelerator')} in {len(p.regions)}, `{ol.compare(p).verdict}`" for p in plans)
        row(name, len(graph.nodes), *cells)


def mended():
    cases = {
        "The bundled model": (ol.examples.model(), False),
        "A generated detector": (detector(), False),
        "MoveNet": (corpus(MOVENET), False),
        "MoveNet, with `--interface`": (corpus(MOVENET), True),
    }
    for name, (model, interface) in cases.items():
        fixed = ol.fix(ol.partition(ol.load(model), "ethos-u55-128"), interface=interface)
        figures = [
            (len(plan.regions), placed(plan, "host"), f"{plan.cost.npu_cycles:,}")
            for plan in (fixed.before, fixed.plan)
        ]
        row(name, *(f"{before} → {after}" for before, after in zip(*figures, strict=True)))


def softmax(classes):
    text = f"g (float[16,{classes}] x) => (float[16,{classes}] y) {{ y = Softmax(x) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    rows = np.random.default_rng(0).uniform(-8, 8, (4, 16, classes)).astype("float32")
    return ol.load(model.SerializeToString()), ol.Dataset(rows)


def hexagon():
    mnist = ol.load(corpus("mnist.onnx"))
    cases = {
        "The bundled model, on 20 digits": (ol.load(ol.examples.model("onnx")), ol.examples.dataset(20)),
        "MNIST, on a random sample": (mnist, ol.examples.random_dataset(mnist, 1)),
        **{f"A softmax of {classes:,} classes": softmax(classes) for classes in (10, 1000)},
    }
    for name, (graph, data) in cases.items():
        models = (ol.quantize(graph, data, activations=kind) for kind in ("int8", "int16"))
        results = (ol.compare(ol.partition(model, "hexagon"), data) for model in models)
        row(name, *(f"{max(each.local_error or 0 for each in result.operators):g}" for result in results))


TABLES = {table.__name__: table for table in (real, acl, converted, mended, hexagon)}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* clipped at input")
    for name in sys.argv[1:] or TABLES:
        print(f"\n{name}")
        TABLES[name]()
