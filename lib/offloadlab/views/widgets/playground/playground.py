"""The playground widget: controls above a result that arrives as a series of updates.

The browser requests each update, so a new setting waits for at most one update of the previous setting.
Every view carries the settings that it was made for, and the browser dims a view that is out of date.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import traitlets

from offloadlab.base.docstrings import public
from offloadlab.base.errors import Error, InputError
from offloadlab.base.words import listing
from offloadlab.views import html
from offloadlab.views.widgets import widget

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Control:
    name: str
    label: str
    kind: Literal["slider", "menu", "text"]
    default: Any
    choices: Sequence[Any] = ()
    """The values that a slider or a menu can take."""

    def check(self, value: Any) -> None:
        if self.kind == "text" and not isinstance(value, str):
            raise InputError(f"{self.name} is text, such as {self.default!r}, not {value!r}.")
        if self.kind != "text" and value not in self.choices:
            raise InputError(f"{self.name} can be {listing(map(repr, self.choices), 'or')}, not {value!r}.")


@dataclass(frozen=True)
class Update:
    view: html.Panel
    results: Mapping[str, Any]
    last: bool = False


@public
class Playground(widget.Widget):
    """A widget from `ol.playground`: controls above a table. In an exported report it leaves a static view.

    Attributes:
        results: The data behind each row of the table, by the row's name, for the current settings.

    Methods:
        set: Move controls from Python.
    """

    _esm = widget.script(__package__, "playground.js")
    _css = widget.stylesheet(__package__, "playground.css")

    _controls: traitlets.List[dict[str, Any]] = traitlets.List().tag(sync=True)
    _settings = traitlets.Dict().tag(sync=True)
    _view = traitlets.Dict().tag(sync=True)

    def __init__(
        self, controls: Sequence[Control], work: Callable[[Settings], Iterator[Update]], settings: Settings
    ) -> None:
        self._by_name, self._work = {control.name: control for control in controls}, work
        self._updates: Iterator[Update] = iter(())
        self._update = Update(html.panel(), {}, last=True)
        super().__init__(
            _controls=[asdict(control) | {"choices": list(control.choices)} for control in controls]
        )
        self.set(**{control.name: control.default for control in controls} | dict(settings))
        self.observe(self._moved, "_settings")
        self.on_msg(self._asked_for_more)

    @property
    def results(self) -> Mapping[str, Any]:
        while not self._update.last:
            self._advance()
        return self._update.results

    def set(self, **settings: Any) -> None:
        """Move controls from Python. On an error, nothing changes.

        Args:
            **settings: New values by control, as for the function that made the playground.
        """
        for name, value in settings.items():
            if name not in self._by_name:
                raise InputError(f"There is no control {name!r}. There are {listing(self._by_name)}.")
            self._by_name[name].check(value)
        wanted = self._settings | {name: _as_choice(self._by_name[name], v) for name, v in settings.items()}
        *_, update = self._work(wanted)
        with self.hold_sync():
            self._show(update, wanted)
            self._settings = wanted

    def _moved(self, _: object) -> None:
        if self._settings != self._view["settings"]:
            self._updates = self._work(self._settings)
            self._advance()

    def _asked_for_more(self, *_: object) -> None:
        if not self._update.last:
            self._advance()

    def _advance(self) -> None:
        update = _stopped("The work was interrupted. Move a control to start again.")
        try:
            update = next(self._updates)
        except Error as error:
            update = _stopped(str(error))
        finally:
            self._show(update, self._settings)

    def _show(self, update: Update, settings: Settings) -> None:
        self._update = update
        serial = self._view.get("serial", 0) + 1
        self._view = {
            "settings": dict(settings),
            "html": str(update.view.body),
            "last": update.last,
            "serial": serial,
        }

    def _static(self) -> html.Panel:
        settings = (f"{self._by_name[name].label}: {value}" for name, value in self._settings.items())
        return html.panel(
            html.note(f"A static view. Run the cell in JupyterLab for its controls. {' · '.join(settings)}."),
            self._update.view,
        )

    def __repr__(self) -> str:
        return f"<playground: {', '.join(f'{name}={value!r}' for name, value in self._settings.items())}>"


def _as_choice(control: Control, value: Any) -> Any:
    """A NumPy number, say, becomes the plain one that it equals."""
    return control.choices[control.choices.index(value)] if control.choices else value


def _stopped(why: str) -> Update:
    return Update(html.panel(html.banner(why, tone="fault")), {}, last=True)
