from collections import Counter

import numpy as np
import pytest

import offloadlab as ol
from offloadlab import ops
from offloadlab.passes.edits import apply
from offloadlab.passes.movement import chains, fold_into_weights, simplify_movement
from tests.support.awkward_models import TO_FIRST, TO_LAST, as_file, conv, image, shuffled_halves
from tests.support.oracles import assert_agrees, random_inputs


def running(graph):
    return [node.op for node in graph.nodes if not node.is_folded]


def assert_same(before, after):
    inputs = random_inputs(before)
    for found, expected in zip(ol.run(after, inputs), ol.run(before, inputs), strict=True):
        assert_agrees(found, expected)


def focus(x):
    """YOLOv5's first layer: four strided slices, concatenated."""
    corners = [(0, 0), (1, 0), (0, 1), (1, 1)]
    return ops.concatenate([ops.slice(x, [0, *corner], [None] * 3, [1, 2, 2]) for corner in corners], axis=3)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    ("chain", "left"),
    [
        (lambda x: ops.transpose(ops.transpose(x, TO_FIRST), TO_LAST), []),
        (lambda x: ops.concatenate(ops.split(x, 2, 3), axis=3), []),
        (
            lambda x: ops.transpose(ops.reshape(ops.transpose(x, TO_FIRST), (1, 4, 64)), (0, 2, 1)),
            ["reshape"],
        ),
        (lambda x: ops.transpose(ops.transpose(x, (0, 2, 1, 3)), TO_FIRST), ["transpose"]),
        (lambda x: ops.transpose(ops.gather(ops.transpose(x, TO_FIRST), [1, 2], 1), TO_LAST), ["slice"]),
        (lambda x: ops.slice(ops.concatenate(ops.tanh(x), x, axis=0), [1], [2]) if not x.quant else x, []),
        (lambda x: shuffled_halves(x)[1], ["slice"]),
    ],
)
def test_a_chain_becomes_its_simplest_form(chain, left, dtype):
    graph = ol.graph(ops.relu(chain(ops.relu(image(dtype=dtype)))))
    simple = simplify_movement(graph)
    assert running(simple) == ["relu", *left, "relu"]
    assert_same(graph, simple)


def test_an_output_keeps_its_name_and_stays_a_tensor_of_its_own():
    x = image()
    there_and_back = [ops.transpose(ops.transpose(y, TO_FIRST), TO_LAST) for y in (x, ops.relu(x))]
    graph = ol.graph(*there_and_back)
    for name, value in zip("ab", graph.outputs, strict=True):
        object.__setattr__(value, "name", name)
    simple = simplify_movement(graph)
    assert [value.name for value in simple.outputs] == ["a", "b"]
    assert sorted(running(simple)) == ["relu", "reshape"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_the_transpose_before_a_dense_layer_goes_into_its_weights(dtype):
    x = image(dtype=dtype)
    weights = np.random.default_rng(0).integers(0, 100, (5, 256))
    w = ol.constant(weights, dtype, scale=1e-4) if x.quant else weights / 100
    graph = ol.graph(ops.dense(ops.transpose(x, TO_FIRST), w, **({"scale": 0.05} if x.quant else {})))
    folded = fold_into_weights(graph)
    assert running(folded) == ["reshape", "dense"]
    assert folded.nodes[-1].index == graph.nodes[-1].index
    assert_same(graph, folded)


def test_a_shuffle_has_forms_without_any_move():
    kept, changed = shuffled_halves(conv(image(), 16))
    graph = as_file(ops.concatenate(kept, conv(changed), axis=3))
    (chain,) = chains(graph)
    forms = {edit.form: apply(graph, [edit]) for edit in chain.edits()}
    assert Counter(running(forms["new weights in the layer before"])) == {"conv2d": 3, "concatenate": 1}
    both = "new weights in the next layer and a convolution of zeros and ones"
    assert Counter(running(forms[both])) == {"conv2d": 3, "concatenate": 1}
    for changed in forms.values():
        assert_same(graph, changed)


def test_a_space_to_depth_is_one_strided_convolution():
    graph = ol.graph(focus(image()))
    (chain,) = chains(graph)
    edit = next(edit for edit in chain.edits() if edit.form == "a convolution of zeros and ones")
    (layer,) = apply(graph, [edit]).nodes
    assert (layer.attrs["strides"], layer.input(1).shape) == ((2, 2), (16, 2, 2, 4))
    assert_same(graph, apply(graph, [edit]))


def test_floats_get_no_weights_of_zero_and_no_proof_for_a_new_order_of_summing():
    x = image(dtype="float32")
    (halves,) = chains(ol.graph(conv(shuffled_halves(x)[0])))
    assert {edit.form for edit in halves.edits()} == {"a slice", "a slice and a concatenation"}
    (reversal,) = chains(ol.graph(conv(ops.gather(x, [3, 2, 1, 0], 3))))
    assert reversal.in_weights().proof is None


def test_what_changes_a_scale_or_depends_on_the_input_is_no_chain():
    x = image()
    rescaled = ops.concatenate(x, x, axis=3, scale=0.1)
    assert chains(ol.graph(rescaled, ops.gather(x, ol.input("at", (2,), "int32"), 3))) == []


def test_a_convolution_that_picks_one_pixel_gives_one_pixel():
    graph = ol.graph(ops.slice(image(), [0, 2, 1], [1, 3, 2]))
    (chain,) = chains(graph)
    for edit in chain.edits():
        assert_same(graph, apply(graph, [edit]))
