"""`tamis demo`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from tamis.cli.output import explain_compiling, print_result, say
from tamis.cli.reporting import Report, check
from tamis.cli.warmup import on_all_cores
from tamis.core.files import check_folder

_Figures = Annotated[
    Path | None, Parameter(help="Draw each job's main picture in this .png, .svg or .pdf file.")
]


def demo(*, report: Report = None, figures: _Figures = None) -> None:
    """Run six jobs on built-in streams."""
    from tamis.jit import before_compiling
    from tamis.pictures.figures import check_figures, save_figures

    check(report, [])
    if figures:
        check_folder(figures)
        check_figures(figures)
    explain_compiling()
    before_compiling.append(_compile_all)
    results = []
    for name, job in _JOBS.items():
        results.append(job() | {"name": name})
        with suppress(BrokenPipeError):  # the files are still wanted
            say(f"== {job.__doc__}")
            print_result(results[-1], as_json=False)
            say()
    if figures:
        save_figures(results, figures)
    if report:
        from tamis.report import write_report

        write_report(results, report, "Jobs on built-in streams")


def _compile_all(kernel: str) -> None:
    """Once one kernel is found missing, compile those of every job side by side."""
    from tamis.jit import before_compiling, cache

    before_compiling.clear()
    if cache.folder():
        on_all_cores(_run, list(_JOBS))


def _run(name: str) -> None:
    _JOBS[name]()


def _cluster() -> dict[str, Any]:
    """Cluster a pump's readings, in their own units, without being told how many states it has"""
    import numpy as np

    from tamis.miners.cluster.model import Clusterer

    random = np.random.default_rng(0)
    states = np.array([[21, 40, 0.2], [48, 1450, 2.1], [63, 2900, 3.4], [81, 2850, 9.0]])
    clusterer = Clusterer(memory="16KiB")
    for _ in range(10):
        readings = states[random.choice(4, 100_000, p=[0.3, 0.4, 0.25, 0.05])]
        readings += random.normal(0, [2, 30, 0.3], readings.shape)
        clusterer.update(dict(zip(["celsius", "rpm", "vibration"], readings.T, strict=True)))
    return clusterer.result()


def _classify() -> dict[str, Any]:
    """Tell a pump's faults from its readings, through a refit that changes what they mean"""
    import numpy as np

    from tamis.miners.classify.model import Classifier

    random = np.random.default_rng(0)
    classifier = Classifier(memory="16KiB")
    for hot, shaking in ((75, 5.0), (62, 3.8)):
        readings = random.normal([60, 3, 2500], [10, 1.2, 400], (50_000, 3))
        celsius, vibration, rpm = readings.T
        faults = np.select(
            [celsius > hot, vibration > shaking * rpm / 2500], ["hot", "loose"], "ok"
        )
        classifier.update({"celsius": celsius, "vibration": vibration, "rpm": rpm}, faults)
    return classifier.result()


def _detect() -> dict[str, Any]:
    """Watch a pump whose flow drops for a while, with no word of what is normal"""
    import numpy as np

    from tamis.miners.detect.model import Detector

    flow, celsius = np.random.default_rng(0).normal([32, 60], [0.5, 1], (10_000, 2)).T
    flow[6000:6400] -= 4
    detector = Detector(memory="16KiB")
    detector.watch({"flow": flow, "celsius": celsius})
    return detector.result()


def _forecast() -> dict[str, Any]:
    """Forecast six hours of a load whose daily and weekly seasons it must find"""
    import numpy as np

    from tamis.miners.forecast.model import Forecaster

    hours = np.arange(24 * 70)
    load = 50 + 20 * np.sin(hours * np.pi / 12) - 15 * (hours // 24 % 7 > 4)
    load += np.random.default_rng(0).normal(0, 2, len(hours))
    forecaster = Forecaster(horizon=6, step="1h")
    forecaster.update(load, time=np.datetime64("2024-01-01T00", "s") + 3600 * hours)
    return forecaster.result()


def _frequent() -> dict[str, Any]:
    """Find the last hour's most read pages of a site whose favourites keep changing"""
    import numpy as np

    from tamis.miners.frequent.model import FrequentItems

    random = np.random.default_rng(0)
    items = FrequentItems(memory="64KiB", window="1h")
    for period in range(9):
        seconds = 1_700_000_000 + 1200 * (period + np.sort(random.random(100_000)))
        stories = random.zipf(1.3, len(seconds)) % 50_000 + 100 * period
        items.update([f"/story/{story}" for story in stories.tolist()], time=seconds)
    return items.result(8)


def _sieve() -> dict[str, Any]:
    """Sieve a minute's window of periodic telescope traffic, keeping its count within 5%"""
    from tamis.generators.telescopes import telescopes
    from tamis.sieving.api import sieve

    rows = telescopes(1_000_000, "periodic", per_second=200)
    found = sieve(rows, time="time", step="1s", window=60, query="count(*)", error=0.05)
    return dict(found.result())


_JOBS: dict[str, Callable[[], dict[str, Any]]] = {
    "a pump's states": _cluster,
    "a pump's faults": _classify,
    "a pump's alerts": _detect,
    "an hourly load": _forecast,
    "the last hour's pages": _frequent,
    "telescope traffic": _sieve,
}
