"""Exports the bundled model with ExecuTorch, as digits_u55.pte and the TOSA graphs in digits_tosa/.

ExecuTorch's pins conflict with offloadlab's, so run this in an environment of its own:

    pip install "executorch[ethos-u]==1.4.1" torch==2.13.0 torchao==0.18.0 onnx==1.17.0
    python data/export_executorch.py
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401  It registers the kernels that quantize on the host.
import numpy as np
import onnx
import torch
from executorch.backends.arm.debug.schema import DebugSchema
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

FOLDER = Path(__file__).resolve().parent
CALIBRATION_SAMPLES = 100


class Digits(nn.Module):
    """The network of train.py, without its softmax."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 16, 3, padding=1)
        self.residual_conv1 = nn.Conv2d(16, 16, 3, padding=1)
        self.residual_conv2 = nn.Conv2d(16, 16, 3, padding=1)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.pointwise = nn.Conv2d(16, 32, 1)
        # It follows a ReLU, so the zeros that pad it never win.
        self.wide_pool = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(5, 4))
        self.head_conv1 = nn.Conv2d(32, 32, 3, padding=1)
        self.head_conv2 = nn.Conv2d(32, 32, 1)
        self.hidden = nn.Linear(128, 32)
        self.logits = nn.Linear(32, 10)

    def forward(self, image):
        x = self.stem(image).relu()
        x = (x + self.residual_conv2(self.residual_conv1(x).relu())).relu()
        x = self.wide_pool(self.pointwise(self.depthwise(x).relu()).relu())
        x = self.head_conv2(self.head_conv1(x).relu()).relu()
        return self.logits(self.hidden(x.flatten(1)).relu())


def trained():
    stored = {
        t.name: onnx.numpy_helper.to_array(t)
        for t in onnx.load(FOLDER / "digits_float32.onnx").graph.initializer
    }
    model = Digits().eval()
    names = {key: key.replace(".weight", "_weights").replace(".", "_") for key in model.state_dict()}
    model.load_state_dict({key: torch.tensor(stored[name]) for key, name in names.items()})
    return model


def exported(model, images):
    """The program's bytes. Its TOSA graphs are left in the folder tosa."""
    spec = EthosUCompileSpec("ethos-u55-128")
    spec.dump_intermediate_artifacts_to("tosa")
    spec.dump_debug_info(spec.DebugMode.TOSA)
    quantizer = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(model, (images[:1],)).module(check_guards=False), quantizer)
    for image in images:
        prepared(image[None])
    program = torch.export.export(convert_pt2e(prepared), (images[:1],))
    return to_edge_transform_and_lower(program, partitioner=[EthosUPartitioner(spec)]).to_executorch().buffer


def main():
    # The debug records would hold this machine's paths, and only the modules are wanted of them.
    DebugSchema.to_dict = lambda self: {"torch_info": {"nn_module_stack": self.torch_info.nn_module_stack}}
    images = np.load(FOLDER / "digits_test.npz")["image"][:CALIBRATION_SAMPLES]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        (FOLDER / "digits_u55.pte").write_bytes(
            exported(trained(), torch.tensor(images).reshape(-1, 1, 8, 8))
        )
        (FOLDER / "digits_tosa").mkdir(exist_ok=True)
        for number, path in enumerate(sorted(Path("tosa").glob("output_*.tosa"))):
            shutil.copyfile(path, FOLDER / "digits_tosa" / f"tag{number}.tosa")


if __name__ == "__main__":
    main()
