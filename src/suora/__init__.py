"""Least-squares linear regression: fast, accurate on hard data, and never silently wrong."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from suora import forks  # noqa: F401  (it must be watching before the process forks)
from suora.errors import SuoraError, SuoraWarning

if TYPE_CHECKING:
    from suora.data.files import read
    from suora.estimators import LinearRegression
    from suora.fitting.accumulator import Accumulator
    from suora.fitting.fit import Fit, fit, load
    from suora.fitting.groups import fit_groups
    from suora.fitting.rolling import fit_rolling
    from suora.inference.prediction import Scores, score
    from suora.teaching.degree_plot import plot_degree_curve
    from suora.teaching.degrees import degree_curve
    from suora.teaching.guess import Guess, guess
    from suora.teaching.methods import compare_methods
    from suora.views.comparison import compare

# Each name loads its module on first use, so that a program pays only for what it calls.
_HOMES = {
    "Accumulator": "fitting.accumulator",
    "Fit": "fitting.fit",
    "Guess": "teaching.guess",
    "LinearRegression": "estimators",
    "Scores": "inference.prediction",
    "compare": "views.comparison",
    "compare_methods": "teaching.methods",
    "degree_curve": "teaching.degrees",
    "fit": "fitting.fit",
    "fit_groups": "fitting.groups",
    "fit_rolling": "fitting.rolling",
    "guess": "teaching.guess",
    "load": "fitting.fit",
    "plot_degree_curve": "teaching.degree_plot",
    "read": "data.files",
    "score": "inference.prediction",
}

__all__ = [
    "Accumulator",
    "Fit",
    "Guess",
    "LinearRegression",
    "Scores",
    "SuoraError",
    "SuoraWarning",
    "compare",
    "compare_methods",
    "degree_curve",
    "fit",
    "fit_groups",
    "fit_rolling",
    "guess",
    "load",
    "plot_degree_curve",
    "read",
    "score",
]


if find_spec("sklearn") is None:  # `import *` and `help` must work without the extra
    __all__.remove("LinearRegression")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("suora")
    if name not in _HOMES:
        raise AttributeError(f"module 'suora' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"suora.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
