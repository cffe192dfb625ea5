"""`Results`: the figures of a solution under the names of its design. It is all that a view needs of a `Fit`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from suora.data.batch import NO_ROLES, Given, Roles
from suora.data.frames import make_table
from suora.data.source import Source
from suora.design.design import Design
from suora.errors import SuoraError, UnknownName
from suora.formula.unparse import loose_label, unparse
from suora.inference import statistics
from suora.numerics.double_double import Floats
from suora.numerics.solution import Solution
from suora.wording import listed

if TYPE_CHECKING:
    from suora.design.effects import AbsorbedDesign

WEAK_F = 10  # in the first stage; below it instruments count as weak (Staiger and Stock 1997)


def _read_only(values: Floats) -> Floats:
    values.setflags(write=False)
    return values


class InstrumentTest(NamedTuple):
    """`df` is that of the numerator of an F, or of a chi-squared."""

    test: str
    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    design: Design
    solution: Solution
    notes: tuple[str, ...] = ()
    roles: Roles = NO_ROLES  # the columns that held the weights, counts and clusters
    table_kind: str = "polars"
    working: Mapping[str, float] = field(default_factory=dict)  # the steps of a textbook route, by name
    first_stage: Mapping[str, Self] = field(default_factory=dict)  # of each instrumented term
    instrument_tests: tuple[InstrumentTest, ...] = ()
    penalty: Mapping[str, Any] = field(default_factory=dict)  # the keywords of any penalties and constraints

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self)[each.name] for each in fields(self))

    @property
    def formula(self) -> str | None:
        return None if self.design.formula is None else unparse(self.design.formula)

    @property
    def response(self) -> str:
        return self.design.response

    @property
    def names(self) -> tuple[str, ...]:
        return self.design.names

    @property
    def method(self) -> str:
        return str(self.solution.method)

    @property
    def coef(self) -> Floats:
        return _read_only(self.solution.coef)

    def __getitem__(self, name: str) -> float:
        if (place := self._place(name)) is None:
            raise UnknownName(f"The fit has no term {name!r}. Its terms are {listed(self.names)}.")
        return float(self.coef[place])

    def _place(self, name: object) -> int | None:
        """Of the term that has this name, or else of the only one that a formula could spell so."""
        if not isinstance(name, str) or name in self.names:
            return self.names.index(name) if name in self.names else None
        key = loose_label(name)
        places = [place for place, own in enumerate(self.names) if loose_label(own) == key]
        return places[0] if len(places) == 1 else None

    def __contains__(self, name: object) -> bool:
        return self._place(name) is not None

    @property
    def aliased(self) -> dict[str, dict[str, float]]:
        """Each term that earlier terms determine, with its weight on each of them."""
        return {
            self.names[relation.term]: {self.names[term]: weight for term, weight in relation.weights.items()}
            for relation in self.solution.relations
        }

    @property
    def digits(self) -> float:
        """The correct digits of every coefficient, relative to its size or its standard error."""
        return float(self.solution.digits)

    @property
    def n(self) -> int:
        return int(self.solution.counts.n)

    @property
    def n_dropped(self) -> int:
        return int(self.solution.counts.n_dropped)

    @property
    def rank(self) -> int:
        return int(self.solution.rank)

    @property
    def df_residual(self) -> float:
        """A whole number, unless it is the effective one of a ridge fit."""
        return cast(float, np.asarray(statistics.df_residual(self.solution)).item())

    @property
    def df_model(self) -> float:
        return cast(float, np.asarray(statistics.df_model(self.solution)).item())

    @property
    def df_test(self) -> float:
        """The degrees of freedom of t, and of the denominator of F."""
        return cast(float, np.asarray(statistics.df_test(self.solution)).item())

    @property
    def vcov(self) -> str:
        return self.solution.covariance.label

    @property
    def sse(self) -> float:
        return float(statistics.sse(self.solution))

    @property
    def sigma(self) -> float:
        return float(statistics.sigma(self.solution))

    @property
    def r2(self) -> float:
        return float(statistics.r_squared(self.solution))

    @property
    def r2_within(self) -> float:
        """R² of what the fixed effects leave; NaN if there are none."""
        return (
            float(statistics.r_squared(replace(self.solution, absorbed_length=0.0)))
            if self.design.effect_sizes
            else math.nan
        )

    @property
    def adj_r2(self) -> float:
        return float(statistics.adjusted_r2(self.solution))

    @cached_property
    def f_value(self) -> float:
        """The test of all terms but the constant, under the fit's `vcov`."""
        return float(statistics.model_f(self.solution))

    @property
    def f_p_value(self) -> float:
        return float(statistics.f_p_value(self.f_value, self.df_model, self.df_test))

    @property
    def log_likelihood(self) -> float:
        return float(statistics.log_likelihood(self.solution))

    @property
    def aic(self) -> float:
        return float(statistics.aic(self.solution))

    @property
    def bic(self) -> float:
        return float(statistics.bic(self.solution))

    @cached_property
    def condition_number(self) -> float:
        """Of the kept predictors, centred if there is an intercept, and scaled to unit length."""
        return self.solution.condition_number()

    @property
    def std_error(self) -> Floats:
        return _read_only(statistics.std_error(self.solution))

    @property
    def has_std_errors(self) -> bool:
        """Whether any coefficient has a standard error."""
        return bool(statistics.has_std_errors(self.solution))

    @property
    def cov(self) -> Floats:
        return _read_only(statistics.covariance_matrix(self.solution))

    @cached_property
    def t_value(self) -> Floats:
        return _read_only(statistics.ratio(self.coef, self.std_error))

    @cached_property
    def p_value(self) -> Floats:
        return _read_only(statistics.t_p_values(self.t_value, self.df_test))

    def conf_int(self, level: float = 0.95) -> Floats:
        margin = statistics.t_quantile(level, self.df_test) * self.std_error
        return np.column_stack((self.coef - margin, self.coef + margin))

    @property
    def is_weighted(self) -> bool:
        return self.roles.weights is not None or bool(self.solution.counts.log_weights)

    def terms_columns(self, level: float = 0.95) -> dict[str, Any]:
        """The columns of `terms()`, for callers that need no data frame."""
        return {"term": list(self.names), **statistics.coefficient_figures(self.solution, level)}

    def overview_columns(self) -> dict[str, Any]:
        """The columns of `overview()`."""
        columns = {
            name: [np.asarray(figure).item()] for name, figure in statistics.model_figures(self.solution).items()
        }
        return columns | ({"r2_within": [self.r2_within]} if self.design.effect_sizes else {})

    def effect_columns(self) -> dict[str, Any]:
        """The columns of `fixed_effects()`."""
        if not self.design.effect_sizes:
            raise SuoraError('This fit has no fixed effects. Write them after a |, as in "y ~ x | firm + year".')
        return cast("AbsorbedDesign", self.design).effect_columns(self.solution)

    def instrument_columns(self) -> dict[str, Any]:
        """The columns of `iv_tests()`."""
        return dict(zip(InstrumentTest._fields, map(list, zip(*self.instrument_tests, strict=True)), strict=False))

    def terms(self, level: float = 0.95) -> Any:
        """A table with one row for each coefficient."""
        return make_table(self.terms_columns(level), self.table_kind)

    def overview(self) -> Any:
        """A table of one row: the figures of the model as a whole."""
        return make_table(self.overview_columns(), self.table_kind)

    def fitted_rows(self, data: Any, y: Any, given: Roles) -> Source:
        """Open rows as the fit did."""
        return self.design.open(data, y, self.fitted_roles(given))

    def fitted_roles(self, given: Roles) -> Roles:
        """The weights, counts and clusters that are `given`, else the columns that the fit names."""
        roles, counts, clusters = self.roles, self.solution.counts, given.clusters
        # Clusters matter here only if a missing one left a row out.
        if not clusters:
            clusters = tuple(_role("cluster", None, name, True) for name in roles.clusters if counts.missing.get(name))
        weights = _role("weights", given.weights, roles.weights, bool(counts.log_weights))
        counted = _role("counts", given.counts, roles.counts, counts.n != counts.n_rows)
        # So do the columns of a larger model whose rows this one shares, such as its instruments.
        own = {*roles.weighting, *roles.clusters, *self.design.read_columns}
        present = tuple(name for name, count in counts.missing.items() if count and name not in own)
        return Roles(weights, counted, clusters, roles.excluded, where=roles.where, present=present)


def _role(keyword: str, given: Any, column: str | None, was_used: bool) -> Any:
    if given is not None:
        return given
    if was_used if column is None else isinstance(column, Given):
        raise SuoraError(f"This fit was given {keyword}= as values, and a fit keeps no rows. Give {keyword}= again.")
    return column
