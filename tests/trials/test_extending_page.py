"""The examples of docs/extending.md run as they are written."""

import re

import numpy as np

import offloadlab as ol
from offloadlab.ops import registry
from tests.support.needs import ROOT


def test_the_examples_run(monkeypatch):
    registry.lookup("no such operator")  # imports every family, so that the copy below is complete
    monkeypatch.setattr(registry, "_OPS", dict(registry._OPS))
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S):
        exec(example, names)
    x = ol.input("x", (1, 9, 9, 1))
    graph = ol.graph(names["flip"](ol.ops.conv2d(x, np.ones((1, 1, 1, 1)), strides=3), 2))
    plan = ol.partition(graph, names["TARGETS"]["my-npu"](widest_stride="3"))
    assert [row.placement for row in plan.operators] == ["accelerator", "host"]
    assert ol.run(plan, np.arange(81, dtype=np.float32).reshape(x.shape))[0][0, 0].ravel().tolist() == [
        6,
        3,
        0,
    ]
