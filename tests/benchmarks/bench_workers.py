"""What the worker protocol adds to a call, against LiteRT in this process. Wall time, interleaved."""

import time

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from offloadlab.workers import litert
from tests.support.needs import corpus


def main():
    content = corpus("mobilenet_v2_224_int8.tflite").read_bytes()
    direct = Interpreter(
        model_content=content,
        num_threads=1,
        experimental_op_resolver_type=OpResolverType.BUILTIN,
        experimental_preserve_all_tensors=True,
    )
    direct.allocate_tensors()
    (image,) = direct.get_input_details()
    inputs = [np.zeros(image["shape"], image["dtype"])]
    indices = [op["outputs"][0] for op in direct._get_ops_details() if op["op_name"] != "DELEGATE"]
    model = litert.load(content, "xnnpack", keep_tensors=True)

    def in_process():
        direct.set_tensor(image["index"], inputs[0])
        direct.invoke()
        return [direct.get_tensor(index) for index in indices]

    works = (in_process, lambda: model.tensors(inputs, indices), litert.version)
    here, there, empty = np.min([[seconds(work) for work in works] for _ in range(50)], axis=0)
    megabytes = sum(tensor.nbytes for tensor in in_process()) / 1e6
    print(f"Traced MobileNet v2 on XNNPACK ({megabytes:.1f} MB), worker ÷ in process: {there / here:.2f}")
    print(f"An empty call ÷ that run in process: {empty / here:.3f}")


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
