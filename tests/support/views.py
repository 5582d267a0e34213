"""Reading pictures and HTML back, and small models to show."""

import re
import time
from xml.etree import ElementTree

from bs4 import BeautifulSoup

import offloadlab as ol
from offloadlab import ops

SVG = "{http://www.w3.org/2000/svg}"
ODD_NAMES = [
    "<b>x</b>&",
    'a,"b"\nc',
    "back\\slash\\N\\",
    "入力$x^$",
    "a]]>b{c|d}",
    "\x00\x1b",
    "<script>alert(1)</script>",
    "",
]


def until(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def soup(value):
    return BeautifulSoup(value._repr_mimebundle_()["text/html"], "html.parser")


def table_rows(page, first_column):
    """The rows of the table with that first column, as dicts of text."""
    table = next(table for table in page.find_all("table") if table.th.text == first_column)
    columns = [cell.text for cell in table.find_all("th")]
    rows = ([cell.get_text(" ") for cell in row.find_all("td")] for row in table.tbody.find_all("tr"))
    return [dict(zip(columns, cells, strict=True)) for cells in rows]


def groups(svg):
    """The nodes and clusters of a drawing, by id."""
    return {g.get("id"): g for g in ElementTree.fromstring(svg).iter(f"{SVG}g") if g.get("id")}


def words(group):
    return " ".join(" ".join(text.text or "" for text in group.iter(f"{SVG}text")).split())


def bounds(group):
    shape = next(child for child in group if child.tag in (f"{SVG}path", f"{SVG}polygon"))
    numbers = [float(n) for n in re.findall(r"-?[\d.]+", shape.get("d") or shape.get("points"))]
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])


def encloses(outer, inner):
    (left, top, right, bottom), (x0, y0, x1, y1) = bounds(outer), bounds(inner)
    return left <= x0 and top <= y0 and x1 <= right and y1 <= bottom


def chain(length, host_every=None):
    """A plan whose target takes relu, with a sin as every so many-th operator."""
    value = ol.input("x", (1, 4), "float32")
    for index in range(1, length + 1):
        value = ops.sin(value) if host_every and index % host_every == 0 else ops.relu(value)
    return ol.partition(ol.graph(value), relu_target())


def relu_target(name="npu", kernel=lambda node, x: x.clip(0)):
    return ol.Target(name, ["relu", "add"], engine=ol.ModelledEngine("toy", {"relu": kernel}, version="7.1"))


def digits_result(target="xnnpack", faulty=None, **options):
    plan = ol.partition(ol.load(ol.examples.model()), target, **options)
    plan = plan if faulty is None else ol.inject(plan, faulty, lambda y: y + 5)
    return ol.compare(plan, ol.examples.dataset(limit=2))
