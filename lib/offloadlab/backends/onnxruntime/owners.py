"""From the pieces that ONNX Runtime cuts a model into, back to our units."""

from collections.abc import Sequence

from offloadlab.units import Unit
from offloadlab.workers.onnxruntime import CPU, Pieces


def owners_of(units: Sequence[Unit], pieces: Pieces) -> dict[Unit, str]:
    """Each unit's provider."""
    return {unit: pieces[place][0] if pieces else CPU for unit, place in places_of(units, pieces).items()}


def places_of(units: Sequence[Unit], pieces: Pieces) -> dict[Unit, int]:
    """The number of each unit's piece. A unit that the optimiser has merged away goes with its neighbours."""
    from offloadlab.formats import onnx

    named = {onnx.operator_index(name): place for place, (_, names) in enumerate(pieces) for name in names}
    owners = {unit: named[unit.view.index] for unit in units if unit.view.index in named}
    maker = {value: unit for unit in units for value in unit.outputs}
    for unit in units:
        earlier = [owners[maker[value]] for value in unit.inputs if maker.get(value) in owners]
        if earlier:
            owners.setdefault(unit, earlier[0])
    for unit in reversed(units):
        for value in unit.inputs:
            if unit in owners and value in maker:
                owners.setdefault(maker[value], owners[unit])
    return {unit: owners.get(unit, 0) for unit in units}
