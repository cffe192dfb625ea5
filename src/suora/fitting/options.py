"""The keywords of `fit`, checked once."""

import inspect
import math
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from suora.data.batch import NO_ROLES, Roles, roles_of
from suora.design.design import Design
from suora.errors import SuoraError
from suora.wording import keyword, listed, shown

if TYPE_CHECKING:
    from suora.numerics.solvers.penalties import Penalty

METHODS = ("auto", "closed-form", "normal", "qr", "svd", "iterative")
VCOVS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")


class Options(NamedTuple):
    roles: Roles = NO_ROLES
    vcov: str = "classical"
    lags: int | None = None
    method: str = "auto"
    ridge: float = 0.0
    positive: bool = False
    lasso: float = 0.0
    standardize: bool = False
    constraints: tuple[str, ...] = ()

    @property
    def is_penalised(self) -> bool:
        return bool(self.ridge or self.lasso)

    @property
    def penalty_keywords(self) -> dict[str, Any]:
        """Those that change the problem, and are given."""
        given = zip(self._fields[4:], self[4:], strict=True) if self is not DEFAULTS else ()
        return {name: value for name, value in given if value}

    def penalty(self, design: Design) -> "Penalty":
        from suora.numerics.solvers.penalties import Penalty

        constraints: tuple[Any, ...] = ()
        if self.constraints:
            from suora.inference.restrictions import read_constraints

            constraints = read_constraints(self.constraints, design)
        return Penalty(self.ridge, self.lasso, self.standardize, self.positive, constraints)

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
    lasso: Any = 0.0,
    standardize: Any = False,
    constraints: Any = None,
) -> Options:
    is_plain = weights is counts is lags is cluster is exclude is where is constraints is None
    is_plain = is_plain and positive is standardize is False and type(ridge) is type(lasso) is float
    if (
        is_plain
        and type(vcov) is type(method) is str
        and (vcov, method, ridge, lasso) == ("classical", "auto", 0.0, 0.0)
    ):
        return DEFAULTS
    vcov, method = one_of("vcov", vcov, VCOVS), one_of("method", method, METHODS)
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
    for name, penalty in ("ridge", ridge), ("lasso", lasso):
        if not (isinstance(penalty, Real) and 0 <= float(penalty) < math.inf):
            raise SuoraError(f"{name} must be a finite number, 0 or more, not {penalty!r}. Try {keyword(name, 1)}.")
        if penalty and (clusters or vcov != "classical"):
            raise _conflict(f"A {name} fit has no standard errors", f"{keyword('vcov')} or {keyword('cluster')}")
    for name, flag, purpose in (
        ("positive", positive, "hold every slope non-negative"),
        ("standardize", standardize, "penalise slopes per standard deviation"),
    ):
        if type(flag) is not bool and not (isinstance(flag, Integral | np.bool_) and flag in (0, 1)):
            raise SuoraError(f"{name} is True, to {purpose}, or False; not {flag!r}.")
    texts = (
        () if constraints is None else tuple(constraints) if isinstance(constraints, list | tuple) else (constraints,)
    )
    if not all(isinstance(text, str) for text in texts):
        raise SuoraError(f'constraints is text such as "a + b = 1, a >= 0", not {shown(constraints)}.')
    standardize = bool(standardize) and bool(ridge or lasso)
    options = Options(
        roles, vcov, lags and int(lags), method, float(ridge), bool(positive), float(lasso), standardize, texts
    )
    if method != "auto" and options.penalty_keywords:
        other = keyword("positive", True) if positive else keyword(next(iter(options.penalty_keywords)))
        raise SuoraError(
            f"{keyword('method', method)} is plain least squares, so it takes no {other}. Use "
            f"{keyword('method', 'auto')}."
        )
    return options


def passed_options(caller: str, /, **keywords: Any) -> Options:
    """For a function that hands on whatever keywords it does not know itself."""
    known = inspect.signature(checked_options).parameters
    if unknown := [name for name in keywords if name not in known]:
        raise SuoraError(f"{caller} has no keyword {listed(unknown)}. Check the spelling; see help(suora.{caller}).")
    return checked_options(**keywords)


def _conflict(reason: str, other: str) -> SuoraError:
    return SuoraError(f"{reason}, so it does not go with {other}. Drop one.")


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if isinstance(value, str):
        for choice in choices:
            if choice == value or choice.lower() == value.lower():
                return choice
    raise SuoraError(f"{name}={value!r} is unknown. Use one of {', '.join(map(repr, choices))}.")


def require_suited(design: Design, options: Options) -> None:
    """Refuse keywords that do not go with fixed effects or instruments."""
    if options.method != "auto":
        design.require_no_bar(keyword("method", options.method))
    if design.formula and design.formula.structural and (given := options.penalty_keywords):
        raise _conflict("Two-stage least squares takes no penalty or constraint", keyword(next(iter(given))))
