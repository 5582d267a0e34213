"""Region merging, held against definitions written out the slow way."""

import graphlib
from itertools import combinations, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import offloadlab as ol
from tests.support.graphs import dags, samples, target_of


def edges(graph):
    return [
        (graph.producer[v].index, n.index) for n in graph.nodes for v in n.operands if v in graph.producer
    ]


def is_acyclic(graph, groups):
    name = {index: f"group {place}" for place, group in enumerate(groups) for index in group}
    sorter = graphlib.TopologicalSorter()
    for source, reader in edges(graph):
        if name.get(source, source) != name.get(reader, reader):
            sorter.add(name.get(reader, reader), name.get(source, source))
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return False
    return True


def set_partitions(items):
    if not items:
        yield []
        return
    for rest in set_partitions(items[1:]):
        yield [[items[0]], *rest]
        for place in range(len(rest)):
            yield [*rest[:place], [items[0], *rest[place]], *rest[place + 1 :]]


def groups_of(plan, target=None):
    return [[n.index for n in r.nodes] for r in plan.regions if target in (None, r.target.name)]


def joined(groups, a, b):
    return [a + b, *(group for group in groups if group not in (a, b))]


@settings(max_examples=150)
@given(dags(most=8))
def test_regions_are_as_few_as_exhaustive_search_finds(graph):
    plan = ol.partition(graph, target_of("a"))
    groups = groups_of(plan)
    taken = [node.index for node in graph.nodes if node.op in ("relu", "add")]
    assert sorted(index for group in groups for index in group) == taken
    assert is_acyclic(graph, groups)
    assert len(groups) == min(len(way) for way in set_partitions(taken) if is_acyclic(graph, way))


@settings(max_examples=150)
@given(dags(most=14))
def test_the_path_that_explains_k_regions_is_a_path_and_enters_k_times(graph):
    plan = ol.partition(graph, target_of("a"))
    for split in plan.splits:
        path = [node.index for node in split.path]
        assert set(pairwise(path)) <= set(edges(graph))
        visited = {plan.operators[index].region for index in path} - {None}
        assert len(visited) == split.needed == len(plan.regions)
        assert [node.index for node in split.blockers] == [
            i for i in path if plan.operators[i].region is None
        ]


@settings(max_examples=200)
@given(dags(kinds=("a", "a", "host"), most=14))
def test_connected_regions_are_connected_and_cannot_grow(graph):
    groups = groups_of(ol.partition(graph, target_of("a", "connected")))
    assert is_acyclic(graph, groups)
    for group in groups:
        reached = {group[0]}
        for _ in group:
            reached |= {i for edge in edges(graph) if reached & set(edge) for i in edge if i in group}
        assert reached == set(group)
    for a, b in combinations(groups, 2):
        if any((s in a and r in b) or (s in b and r in a) for s, r in edges(graph)):
            assert not is_acyclic(graph, joined(groups, a, b))


@settings(max_examples=150)
@given(dags(kinds=("a", "b", "host"), most=12))
def test_several_targets_never_close_a_cycle_nor_leave_two_regions_that_could_merge(graph):
    plan = ol.partition(graph, [target_of("a"), target_of("b")])
    groups = groups_of(plan)
    assert is_acyclic(graph, groups)
    assert len(groups_of(plan, "a")) == len(ol.partition(graph, target_of("a")).regions)
    for name in "ab":
        for one, other in combinations(groups_of(plan, name), 2):
            assert not is_acyclic(graph, joined(groups, one, other))


@settings(max_examples=100)
@given(dags(kinds=("a", "b", "host"), most=12), st.sampled_from(["none", "connected", "fewest"]), st.data())
def test_a_plan_gives_the_outputs_of_the_whole_graph_packed_or_not(graph, merge, data):
    pins = data.draw(st.sets(st.sampled_from(range(len(graph.nodes))), max_size=2))
    plan = ol.partition(graph, [target_of("a", merge), target_of("b", merge)], host=pins)
    packed = ol.pack_io(plan)
    inputs = samples(graph)
    assert is_acyclic(graph, groups_of(plan))
    assert all(plan.operators[index].placement == "host" for index in pins)
    assert all(len(region.inputs) == len(region.outputs) == 1 for region in packed.regions)
    for model in (plan, packed, plan.main, packed.main):
        np.testing.assert_array_equal(ol.run(model, inputs), ol.run(graph, inputs))
