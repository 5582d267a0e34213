"""A third party's backend, which uses public names only. Tests copy it into a package or a folder."""

import numpy as np

import offloadlab as ol


class Library(ol.backend.Engine):
    """It has a max pool, which it gets wrong by `offset`."""

    def __init__(self, offset):
        self.offset = offset

    def info(self, device=None):
        return ol.backend.EngineInfo("Acme's library", "3.1", "library")

    def compile(self, region, device=None):
        def run(inputs):
            results = ol.run(region.graph, list(inputs))
            offset = self.offset * any(node.op == "max_pool2d" for node in region.nodes)
            return [(y.astype(np.int64) + offset).clip(-128, 127).astype(y.dtype) for y in results]

        return ol.backend.Executable(run)

    def cost(self, regions):
        return ol.backend.Cost(npu_cycles=100 * sum(len(region.nodes) for region in regions))


class Acme(ol.backend.Toolchain):
    name = "acme"
    formats = ("tflite",)

    def __init__(self, offset=0, pools=True):
        self.engine, self.pools = Library(offset), pools

    def place(self, graph):
        known = ("conv2d", "max_pool2d") if self.pools else ("conv2d",)
        taken = [node.index for node in graph.nodes if node.op in known]
        refusals = {node.index: f"Acme has no {node.label}" for node in graph.nodes if node.op not in known}
        return ol.backend.Placement([taken], refusals, are_regions=False, notes="Acme was asked.")


rules = ol.Target("acme-rules", ["max_pool2d"], engine=Library(5))
