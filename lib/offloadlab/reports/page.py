"""The frame of every report: one HTML file with no script and no request."""

from importlib.resources import files

from markupsafe import Markup
from pygments.formatters import HtmlFormatter

from offloadlab.base.version import __version__
from offloadlab.views import html
from offloadlab.views.html import tag

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
CODE_STYLE = HtmlFormatter(style="friendly", cssclass="highlight", nobackground=True)


def page(title: str, *body: object, label: Markup | None = None) -> str:
    own_sheet = files(__package__).joinpath("page.css").read_text("utf-8")
    sheets = [own_sheet, html.stylesheet(), *CODE_STYLE.get_token_style_defs(".highlight")]
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">'
    )
    document = tag(
        "html",
        tag("head", head, label, tag("title", title), tag("style", Markup("\n".join(sheets)))),
        tag("body", tag("main", *body), tag("footer", f"Made by offloadlab {__version__}.")),
        lang="en",
    )
    return f"<!DOCTYPE html>\n{document}\n"
