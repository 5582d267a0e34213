"""Writes the programs in this folder, and PyTorch's outputs. Run it where data/export_executorch.py runs."""

from pathlib import Path

import numpy as np
import torch
from executorch.exir import to_edge
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).parent


class Kernels(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(4, 6, 3, 2, 1, groups=2),
                nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2),
                *(nn.BatchNorm2d(4), nn.LayerNorm(6), nn.GroupNorm(2, 4), nn.Linear(6, 3)),
                *(
                    nn.AvgPool2d(3, 2, 1),
                    nn.AvgPool2d(3, 2, 1, True, False),
                    nn.AvgPool2d(3, 2, 1, divisor_override=5),
                ),
                *(nn.AdaptiveAvgPool2d((3, 4)), nn.Upsample(scale_factor=1.5), nn.Upsample((7, 5))),
                *(nn.Upsample((7, 5), mode="bilinear"), nn.UpsamplingBilinear2d(scale_factor=2)),
                *(nn.Softmax(1), nn.LogSoftmax(-1), nn.GELU(), nn.GELU("tanh"), nn.ELU(), nn.LeakyReLU(0.2)),
                *(
                    nn.Hardtanh(0, 1),
                    nn.SiLU(),
                    nn.Hardswish(),
                    nn.Tanh(),
                    nn.PixelShuffle(2),
                    nn.PixelUnshuffle(2),
                ),
                *(
                    nn.ConstantPad2d((1, 2, -1, 1), 2),
                    nn.ReflectionPad2d((1, 2, 2, 1)),
                    nn.ReplicationPad2d(1),
                ),
            ]
        )
        self.line, self.embedding = nn.Conv1d(4, 5, 3, 2, 1), nn.Embedding(9, 3)
        for tensor in (*self.parameters(), self.layers[2].running_mean):
            tensor.data.normal_()

    def forward(self, x):
        indices = x.flatten()[:5].abs().mul(3).long().clamp(0, 3)
        return (
            *(layer(x) for layer in self.layers),
            *(self.line(x[:, :, 0]), self.embedding(indices), x[0] @ x[0].transpose(1, 2)),
            *functional.max_pool2d(x.relu(), 3, 2, 1, ceil_mode=True, return_indices=True),
            *(*x.topk(2, 1), *x.max(2), *x.min(1), x.argmax(3), x.argmin(), (x > 1).any(1)),
            *(x.amax((1, 2)), x.mean((2, 3)), x.sum(1), x.var(2), x.cumsum(3)),
            *(x.erf(), x.abs().rsqrt(), x.pow(2), x / x.exp(), 1 - x, x.round(), x.to(torch.int32)),
            *(x.div(0.3, rounding_mode="floor"), torch.where(x > 0, x, x * 2), torch.arange(6) * x),
            *(
                torch.cat([x, x + 1], 1),
                torch.stack([x, -x], 2),
                *x.split([1, 3], 1),
                x[:, 1:, ::2],
                x.flip(2),
            ),
            *(x.permute(0, 2, 3, 1).reshape(-1, 4) + 1, x[:, :1].expand(2, 3, 4, 6), x.repeat(1, 1, 1, 2)),
            *(
                x.index_select(1, indices),
                x[:, indices],
                x.gather(1, x.argmax(1, keepdim=True)),
                x.reshape(4, -1),
            ),
        )


class RunningTotal(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 4))

    def forward(self, x):
        return 2 * self.total.add_(x)


def write(name, model, x):
    program = to_edge(torch.export.export(model, (x,))).to_executorch()
    (FOLDER / f"{name}.pte").write_bytes(program.buffer)


if __name__ == "__main__":
    torch.manual_seed(0)
    kernels, sample = Kernels().eval(), torch.randn(1, 4, 4, 6)
    write("kernels", kernels, sample)
    np.savez_compressed(FOLDER / "kernels.npz", sample, *(y.detach() for y in kernels(sample)))
    write("state", RunningTotal(), torch.ones(1, 4))
