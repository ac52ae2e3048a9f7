"""Counts launches for pytest's summary: a test that launches nothing has not tested a kernel."""

from typing import Any

_PROPERTY = "triton_launches"
launches = 0
"""Since the current test began."""


def pytest_runtest_logstart() -> None:
    global launches
    launches = 0


def pytest_runtest_makereport(item: Any, call: Any) -> None:
    """A report's properties reach the summary from pytest-xdist's workers too."""
    if call.when == "call":
        item.user_properties.append((_PROPERTY, launches))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (report for kind in terminalreporter.stats.values() for report in kind)
    calls = [report for report in reports if getattr(report, "when", None) == "call"]
    counts = {report: dict(report.user_properties).get(_PROPERTY, 0) for report in calls}
    idle = [report.nodeid for report, count in counts.items() if report.passed and not count]
    terminalreporter.write_line(
        f"hfusion: {sum(counts.values())} Triton kernel launch(es); "
        f"{len(idle)} test(s) passed without one"
    )
    for name in idle if terminalreporter.verbosity > 0 else ():
        terminalreporter.write_line(f"  no launch: {name}")
