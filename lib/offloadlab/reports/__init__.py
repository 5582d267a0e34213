"""Running notebooks with papermill, and exporting each as one HTML file."""

from typing import Any


def __getattr__(name: str) -> Any:
    # On first use, because a kernel starts from this package and needs neither papermill nor nbconvert.
    if name == "check_report":
        from offloadlab.reports.check import check_report

        return check_report
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
