"""Least-squares linear regression: fast, accurate on hard data, and never silently wrong."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from suora import forks  # noqa: F401  (it must be watching before the process forks)
from suora.errors import SuoraError, SuoraWarning

if TYPE_CHECKING:
    from suora.data.files import read
    from suora.estimators import LinearRegression
    from suora.estimators.penalised import ElasticNet, ElasticNetCV, Lasso, LassoCV, Ridge, RidgeCV
    from suora.fitting.accumulator import Accumulator
    from suora.fitting.comparison import compare
    from suora.fitting.fit import Fit, fit, load
    from suora.fitting.groups import fit_groups
    from suora.fitting.rolling import fit_rolling
    from suora.fitting.selection import select
    from suora.fitting.validation import cross_validate
    from suora.inference.prediction import Scores, score
    from suora.teaching.degree_plot import plot_degree_curve
    from suora.teaching.degrees import degree_curve
    from suora.teaching.guess import Guess, guess
    from suora.teaching.methods import compare_methods

_PENALISED = ("ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "Ridge", "RidgeCV")
# Each name loads its module on first use, so that a program pays only for what it calls.
_HOMES = {
    "Accumulator": "fitting.accumulator",
    "Fit": "fitting.fit",
    "Guess": "teaching.guess",
    "LinearRegression": "estimators",
    "Scores": "inference.prediction",
    "compare": "fitting.comparison",
    "cross_validate": "fitting.validation",
    "select": "fitting.selection",
    **dict.fromkeys(_PENALISED, "estimators.penalised"),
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
    "ElasticNet",
    "ElasticNetCV",
    "Fit",
    "Guess",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "Scores",
    "SuoraError",
    "SuoraWarning",
    "compare",
    "compare_methods",
    "cross_validate",
    "degree_curve",
    "fit",
    "fit_groups",
    "fit_rolling",
    "guess",
    "load",
    "plot_degree_curve",
    "read",
    "score",
    "select",
]


if find_spec("sklearn") is None:  # `import *` and `help` must work without the extra
    __all__[:] = [name for name in __all__ if name not in ("LinearRegression", *_PENALISED)]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("suora")
    if name not in _HOMES:
        raise AttributeError(f"module 'suora' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"suora.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
