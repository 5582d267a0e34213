"""A DataFrame in the look of the other tables."""

import pandas

from offloadlab.views import html


def frame_table(frame: pandas.DataFrame) -> html.Panel:
    """Unlike pandas' own view, it cuts no sentence short and calls a missing figure unknown."""

    def cell(value: object) -> object:
        if pandas.isna(value):
            return html.muted("unknown")
        if pandas.api.types.is_integer(value):
            return f"{value:,}"
        return value if " " in str(value) else html.tight(value)

    if frame.empty:
        return html.panel(html.note("None."))
    numbers = [str(name) for name in frame.select_dtypes("number")]
    rows = ([cell(value) for value in row] for row in frame.itertuples(index=False))
    return html.panel(html.table([str(name) for name in frame], rows, right=numbers))
