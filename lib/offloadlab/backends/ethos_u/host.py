"""TFLite Micro, which runs whatever Vela leaves to the Cortex-M."""

from offloadlab import reference
from offloadlab.base.errors import ModelError
from offloadlab.ir import Array, Graph, Node, missing_weights
from offloadlab.ir.control import control_of
from offloadlab.ops.registry import Kernel
from offloadlab.ops.variables import is_variable_operator
from offloadlab.partitioning.hosts import HostRuntime
from offloadlab.reference import micro
from offloadlab.workers import micro as micro_worker


class Micro(HostRuntime):
    name = micro.NAME
    runtime = micro.RUNTIME
    device = "a Cortex-M"

    @property
    def absence(self) -> str | None:
        if micro_worker.is_installed():
            return None
        return "the package tflite-micro is not installed. It exists for Linux on x86-64 only."

    def kernel(self, node: Node) -> Kernel | None:
        found = self._tried(node)
        return None if isinstance(found, micro.Refused) else found

    def refusal(self, node: Node) -> str | None:
        found = self._tried(node)
        return found.reason if isinstance(found, micro.Refused) else None

    def _tried(self, node: Node) -> Kernel | micro.Refused | None:
        cannot_run_alone = reference.needs_whole_model(node) or reference.has_body(node) or control_of(node)
        # A variable's operators only copy, and it is the runner that holds what they copy.
        if self.absence or is_variable_operator(node) or cannot_run_alone or missing_weights(node.operands):
            return None
        try:
            return micro.kernel_for(node)
        except ModelError:
            # A step of a built graph, which becomes an operator only together with its neighbours.
            return None


MICRO = Micro()


def host_kernel(graph: Graph, node: Node, arithmetic: str, fallback: bool) -> Kernel:
    """TFLite Micro's, or else the reference's. It gives a list of arrays."""
    if not node.is_folded and (kernel := MICRO.kernel(node)):
        return kernel
    program = reference.prepare(graph.part([node], node.outputs), arithmetic, fallback)
    places = [node.inputs.index(value) for value in program.graph.inputs]

    def on_the_reference(*arrays: Array) -> list[Array]:
        return program.run([arrays[place] for place in places])

    return on_the_reference
