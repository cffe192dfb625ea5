"""The keywords of `fit`, checked once."""

import inspect
import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from suora.data.batch import NO_ROLES, Roles, roles_of
from suora.design.design import Design
from suora.errors import SuoraError
from suora.wording import keyword, listed

METHODS = ("auto", "closed-form", "normal", "qr", "svd", "iterative")
VCOVS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")


class Options(NamedTuple):
    roles: Roles = NO_ROLES
    vcov: str = "classical"
    lags: int | None = None
    method: str = "auto"
    ridge: float = 0.0
    positive: bool = False

    @property
    def is_robust(self) -> bool:
        return self.vcov != "classical" or bool(self.roles.clusters)


DEFAULTS = Options()


def checked_options(
    weights: Any = None,
    counts: Any = None,
    vcov: Any = "classical",
    lags: Any = None,
    cluster: Any = None,
    method: Any = "auto",
    ridge: Any = 0.0,
    positive: Any = False,
    exclude: Any = None,
    where: Any = None,
) -> Options:
    is_plain = (
        weights is counts is lags is cluster is exclude is where is None and positive is False and type(ridge) is float
    )
    if is_plain and type(vcov) is type(method) is str and (vcov, method, ridge) == ("classical", "auto", 0.0):
        return DEFAULTS
    vcov, method = _one_of("vcov", vcov, VCOVS), _one_of("method", method, METHODS)
    roles = roles_of(weights, counts, cluster, exclude, where)
    clusters = roles.clusters
    if clusters and vcov not in ("classical", "HC1"):
        raise _conflict(f"{keyword('cluster')} gives its own errors (CR1)", keyword("vcov", vcov))
    if vcov == "HAC" and not (isinstance(lags, Integral) and int(lags) >= 0):
        given = "" if lags is None else f", not {lags!r}"
        raise SuoraError(
            f"{keyword('vcov', 'HAC')} needs {keyword('lags')}, a whole number of rows from 0 up{given}. "
            f"Try {keyword('lags', 4)}."
        )
    if vcov != "HAC" and lags is not None:
        raise SuoraError(
            f"{keyword('lags')} applies to Newey-West errors only. Add {keyword('vcov', 'HAC')}, or drop it."
        )
    if not (isinstance(ridge, Real) and 0 <= float(ridge) < math.inf):
        raise SuoraError(f"ridge must be a finite number, 0 or more, not {ridge!r}. Try {keyword('ridge', 1)}.")
    if ridge and (clusters or vcov != "classical"):
        raise _conflict("A ridge fit has no standard errors", f"{keyword('vcov')} or {keyword('cluster')}")
    if type(positive) is not bool and not (isinstance(positive, Integral | np.bool_) and positive in (0, 1)):
        raise SuoraError(f"positive is True, to hold every slope non-negative, or False; not {positive!r}.")
    if method != "auto" and (ridge or positive):
        other = keyword("ridge") if ridge else keyword("positive", True)
        raise SuoraError(
            f"{keyword('method', method)} is plain least squares, so it takes no {other}. Use "
            f"{keyword('method', 'auto')}."
        )
    return Options(roles, vcov, lags and int(lags), method, float(ridge), bool(positive))


def passed_options(caller: str, /, **keywords: Any) -> Options:
    """For a function that hands on whatever keywords it does not know itself."""
    known = inspect.signature(checked_options).parameters
    if unknown := [name for name in keywords if name not in known]:
        raise SuoraError(f"{caller} has no keyword {listed(unknown)}. Check the spelling; see help(suora.{caller}).")
    return checked_options(**keywords)


def _conflict(reason: str, other: str) -> SuoraError:
    return SuoraError(f"{reason}, so it does not go with {other}. Drop one.")


def _one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if isinstance(value, str):
        for choice in choices:
            if choice == value or choice.lower() == value.lower():
                return choice
    raise SuoraError(f"{name}={value!r} is unknown. Use one of {', '.join(map(repr, choices))}.")


def require_suited(design: Design, options: Options) -> None:
    """Refuse keywords that do not go with fixed effects or instruments."""
    if options.method != "auto":
        design.require_no_bar(keyword("method", options.method))
    if design.formula and design.formula.structural and (options.ridge or options.positive):
        raise _conflict(
            "Two-stage least squares takes no penalty or constraint", keyword("ridge" if options.ridge else "positive")
        )
