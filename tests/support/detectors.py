"""A model that ends in TFLite's detection post-processing."""

import numpy as np
from flatbuffers import flexbuffers

import offloadlab as ol
from tests.support.tflite_files import Sketch


def detector():
    rng = np.random.default_rng(0)
    sketch = Sketch()
    x = sketch.input((1, 16, 4))
    for _ in range(3):
        sketch.operator("TANH", [x], [x := sketch.tensor((1, 16, 4))])
    sketch.operator("LOGISTIC", [x], [scores := sketch.tensor((1, 16, 4))])
    options = {"max_detections": 25, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.6}
    options |= dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale"), 5.0)
    sketch.operator(
        "TFLite_Detection_PostProcess",
        [x, scores, sketch.constant(rng.uniform(0.1, 0.8, (16, 4)), "float32")],
        [sketch.output(()) for _ in range(4)],
        custom_options=flexbuffers.Dumps(options),
    )
    return ol.load(sketch.data)
