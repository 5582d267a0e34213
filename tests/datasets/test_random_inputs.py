import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.datasets.random_inputs import random_inputs
from tests.support.onnx_models import floats


@pytest.mark.parametrize(
    ("route", "expected"),
    [
        (lambda ids: ids, range(7)),
        (lambda ids: ops.cast(ops.reshape(ids, (-1,)), "int32"), range(7)),
        (lambda ids: ops.add(ids, 2), range(5)),
        (lambda ids: ops.subtract(ids, 3), range(3, 10)),
    ],
)
def test_token_ids_fill_their_table_and_stay_in_it(route, expected):
    graph = ol.graph(ops.gather(floats(7, 2), route(ol.input("ids", (2, 200), "int64"))))
    assert set(random_inputs(graph)[0].ravel().tolist()) == set(expected)


def test_the_smallest_table_decides():
    ids = ol.input("ids", (100,), "int64")
    graph = ol.graph(ops.gather(floats(50, 2), ids), ops.gather(floats(4, 2), ids, axis=1))
    assert set(random_inputs(graph)[0].tolist()) == {0, 1}
