"""The widget. Each change makes a new state, which replaces the old one only once all of it is computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import traitlets

from offloadlab import formats
from offloadlab.base import limits
from offloadlab.base.docstrings import public
from offloadlab.base.errors import Error, InputError
from offloadlab.base.words import listing
from offloadlab.comparison.measurements import OperatorResult
from offloadlab.comparison.result import Comparison
from offloadlab.ir import Graph
from offloadlab.partitioning.partitioner import node_at
from offloadlab.views import captions, html, style
from offloadlab.views.widgets import widget
from offloadlab.views.widgets.explorer import colours, content
from offloadlab.views.widgets.explorer.detail import detail
from offloadlab.views.widgets.explorer.experiment import Experiment, graph_of
from offloadlab.views.widgets.explorer.graph_view import GraphView

_SETTINGS = ("model", "target", "host", "sample", "seed", "colour", "select")


@dataclass(frozen=True, eq=False)
class _State:
    experiment: Experiment
    view: GraphView
    selected: int | None
    colour: str = "placement"

    @staticmethod
    def of(experiment: Experiment, colour: str = "placement") -> _State:
        relevant = content.most_relevant(experiment.result)
        index = relevant.index if relevant else None
        return _State(experiment, replace(GraphView.of(experiment.result), centre=index), index, colour)

    @cached_property
    def operator(self) -> OperatorResult | None:
        return next((op for op in self.experiment.result.operators if op.index == self.selected), None)

    def changed(self, name: str, value: Any) -> _State:
        experiment = self.experiment
        match name:
            case "model":
                return _State.of(experiment.with_model(graph_of(value)), self.colour)
            case "target":
                return self._with(experiment.with_target(value))
            case "host":
                return self._with(experiment.with_host(value))
            case "sample":
                return self._with(experiment.with_sample(value))
            case "seed":
                return self._with(experiment.with_seed(value))
            case "colour":
                return replace(self, colour=value)
            case "select":
                node_at(experiment.plan.graph, value, "select")
                return replace(self, selected=int(value), view=self.view.revealing(value))
            case "region":
                return replace(self, view=self.view.toggling(value))
            case "collapse":
                return replace(self, view=self.view.with_all(value))
        raise InputError(f"The explorer has no setting {name!r}.")

    def _with(self, experiment: Experiment) -> _State:
        return replace(self, experiment=experiment, view=self.view.showing(experiment.result, self.selected))


@public
class Explorer(widget.Widget):
    """The widget that `ol.explore` opens. In an exported report it leaves a static view.

    Attributes:
        result: The comparison on show. Its `plan` has the target and the pinned operators.

    Methods:
        set: Work the controls from Python.
    """

    _esm = widget.script(__package__, "conversation.js", "graph.js", "table.js", "explorer.js")
    _css = widget.stylesheet(__package__, "explorer.css")

    _choices = traitlets.Dict().tag(sync=True)
    _verdict = traitlets.Unicode().tag(sync=True)
    _rows: traitlets.List[dict[str, Any]] = traitlets.List().tag(sync=True)
    _svg = traitlets.Unicode().tag(sync=True)
    _paint = traitlets.Dict().tag(sync=True)
    _detail = traitlets.Dict().tag(sync=True)
    _message = traitlets.Unicode().tag(sync=True)
    _answered = traitlets.Unicode().tag(sync=True)

    def __init__(self, experiment: Experiment) -> None:
        self._state = _State.of(experiment)
        self._upload = bytearray()
        super().__init__(**_shown(self._state, None))
        self.on_msg(self._answer)

    @property
    def result(self) -> Comparison:
        return self._state.experiment.result

    def set(self, **settings: Any) -> None:
        """Work the controls from Python, in the order given. On an error, nothing changes.

        Args:
            **settings: Any of `model` (a path or a graph), `target`, `host` (all operators to pin), `sample`
                (a number or "all"), `seed` (for random inputs), `colour` ("placement", "local error" or
                "cycles") and `select` (an operator's index).
        """
        if unknown := [name for name in settings if name not in _SETTINGS]:
            raise InputError(f"The explorer has no setting {unknown[0]!r}. It has {listing(_SETTINGS)}.")
        self._apply(settings)

    def _apply(self, changes: Mapping[str, Any]) -> None:
        state = self._state
        for name, value in changes.items():
            state = state.changed(name, value)
        shown = _shown(state, self._state)
        self._state = state
        with self.hold_sync():
            for name, value in (shown | {"_message": ""}).items():
                setattr(self, name, value)

    def _answer(self, _: object, request: Mapping[str, Any], buffers: Sequence[memoryview]) -> None:
        """Always answers, since the browser sends nothing more until it has heard."""
        with self.hold_sync():
            try:
                if "upload" not in request:
                    self._apply(request["changes"])
                elif graph := self._received(request["upload"], buffers[0]):
                    self._apply({"model": graph})
            except Error as error:
                self._message = html.printable(captions.without_keywords(error))
            except KeyboardInterrupt:
                self._message = "The run was interrupted."
            except Exception as error:
                cause = str(error).rstrip(".") or type(error).__name__
                self._message = html.printable(f"The run failed: {cause}. JupyterLab's log console has more.")
                raise
            finally:
                self._answered = request["id"]

    def _received(self, upload: Mapping[str, Any], piece: memoryview) -> Graph | None:
        """The model, once its last piece is here. Jupyter's server drops messages above 10 MB."""
        name = upload["name"]
        limits.FILE_BYTES.check(upload["size"], name)
        if upload["start"] == 0:
            self._upload, self._message = bytearray(), ""
        if upload["start"] != len(self._upload):
            raise InputError(f"Part of {name} was lost on the way. Upload it again.")
        self._upload += piece
        if len(self._upload) < upload["size"]:
            return None
        data, self._upload = bytes(self._upload), bytearray()
        return formats.load(data, name=name)

    def _static(self) -> html.Panel:
        return content.static_view(self.result, self._state.colour, self._state.operator)

    def __repr__(self) -> str:
        return f"<explorer of {self.result!r}>"


def _shown(state: _State, before: _State | None) -> dict[str, Any]:
    """The traits that differ between the two states."""
    result = state.experiment.result
    before = before if before and before.experiment is state.experiment else None
    shown: dict[str, Any] = {"_svg": state.view.svg}
    if before is None:
        shown["_choices"] = content.choices(state.experiment)
        shown["_verdict"] = str(content.verdict(result))
        shown["_rows"] = content.rows(result)
    if before is None or before.colour != state.colour:
        colouring = colours.colouring(result, state.colour)
        fills = {box: [fill, style.ink_on(fill)] for box, fill in colours.fills(result, colouring).items()}
        shown["_paint"] = {
            "by": state.colour,
            "fills": fills,
            "legend": str(content.legend(colouring.legend)),
        }
    if before is None or before.selected != state.selected:
        operator = state.operator
        shown["_detail"] = {
            "index": state.selected,
            "html": str(detail(result, operator).body) if operator else "",
        }
    return shown
