import numpy as np
import pytest

import offloadlab as ol


@pytest.mark.parametrize("target", [None, "xnnpack"])
def test_running_a_dataset_stacks_what_its_samples_give(target):
    graph, dataset = ol.load(ol.examples.model()), ol.examples.dataset(limit=7)
    model = ol.partition(graph, target) if target else graph
    (stacked,) = ol.run(model, dataset)
    assert stacked.shape == (7, 1, 10)
    np.testing.assert_array_equal(stacked, [ol.run(model, inputs)[0] for inputs in dataset.samples(graph)])
