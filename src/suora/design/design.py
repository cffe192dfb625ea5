"""`Design`: the columns of a model, whether it was given as a formula or as arrays."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from suora.data.batch import NO_CONVENTIONS, NO_ROLES, Roles
from suora.data.source import Source
from suora.design.contrasts import Levels
from suora.design.polynomials import Polynomial, top
from suora.errors import SuoraError
from suora.formula.tree import Factor, Formula, Term
from suora.numerics.basis import Basis, Shifts
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Floats, Indices, Real
from suora.numerics.sparse import SparseMatrix
from suora.wording import INTERCEPT, keyword, relation_text


def beside_intercept(name: str) -> str:
    """A column that is called Intercept keeps the backticks that set it apart from the intercept."""
    return f"`{name}`" if name == INTERCEPT else name


class ModelColumn(NamedTuple):
    """One column of the model as the user wrote it."""

    name: str
    term: int  # its place among the model's terms; -1 for the intercept
    numbers: tuple[tuple[str, Polynomial], ...] = ()  # the numeric variables that it multiplies
    levels: tuple[tuple[int, int], ...] = ()  # each factor of the term, with the place of this column's level

    @property
    def degree(self) -> int:
        return sum(len(top(polynomial)) for _, polynomial in self.numbers)


class Design(Basis):
    """A design starts as the model alone. `learn` gives it the shifts and levels of some rows, and so its basis."""

    formula: Formula | None = None
    dates: tuple[str, ...] = ()  # the columns that were dates, times or durations
    factors: tuple[Factor, ...] = ()
    levels: tuple[Levels, ...] = ()  # of each factor
    conventions = NO_CONVENTIONS  # by which the files of the fit were read
    has_names = True  # false if the columns are only numbered

    @property
    @abstractmethod
    def response(self) -> str: ...

    @property
    @abstractmethod
    def has_intercept(self) -> bool: ...

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """Of the columns."""

    @property
    @abstractmethod
    def columns(self) -> tuple[ModelColumn, ...]: ...

    @property
    @abstractmethod
    def terms(self) -> dict[str, list[int]]:
        """The label of each term that has columns, the intercept aside, with the places of its columns."""

    @property
    @abstractmethod
    def variables(self) -> dict[str, Term]:
        """The label of each term, with the variables that it multiplies."""

    @property
    @abstractmethod
    def numeric_columns(self) -> tuple[str, ...]:
        """The numeric columns of the data that the predictors are made of."""

    @property
    @abstractmethod
    def n_dense(self) -> int:
        """The columns of the basis that are not cells."""

    @property
    def n_basis(self) -> int:
        return self.n_dense

    @property
    def n_columns(self) -> int:
        return len(self.names)

    @property
    def factor_levels(self) -> dict[str, tuple[str, ...]]:
        """The levels of each column of the data that is a factor."""
        return {factor.column: levels.texts for factor, levels in zip(self.factors, self.levels, strict=True)}

    @abstractmethod
    def learn(self, batch: Any, is_screened: bool = True) -> DesignMatrix:
        """A batch in the basis of the design that is learned from it.

        Unless `is_screened`, missing values may be left to show in the moments, where a long batch seems to have none.
        """

    @abstractmethod
    def matrix(self, batch: Any, with_response: bool = True) -> DesignMatrix:
        """A batch in this design's basis. Without the response, its column of the basis is zero."""

    @abstractmethod
    def apart_from_weights(self, batch: Any) -> tuple[Any, Real | None]:
        """A batch in which weights leave out no row, and its weights if it has any: NaN where one is missing."""

    @abstractmethod
    def open(
        self, data: Any, y: Any = None, roles: Roles = NO_ROLES, with_response: bool = True, verbatim: bool = False
    ) -> Source:
        """Open rows for a design that is already learned."""

    @abstractmethod
    def batch_of(self, numbers: Mapping[str, Floats], codes: Mapping[str, Any]) -> Any:
        """Made-up rows to predict: values of the `numeric_columns`, and places among the `factor_levels`."""

    @abstractmethod
    def predictor_values(self, batch: Any, matrix: DesignMatrix) -> tuple[dict[str, Floats], dict[str, Indices]]:
        """The reverse of `batch_of`, for the rows in use."""

    @abstractmethod
    def saved(self) -> dict[str, Any]:
        """What a saved model holds of the design beside its shifts and dates."""

    @property
    def read_columns(self) -> tuple[str, ...]:
        """The columns of the data that a fit reads."""
        return self.numeric_columns

    @property
    def has_bar(self) -> bool:
        """Whether the formula has a part after a |: fixed effects or instruments."""
        return self.formula is not None and bool(
            self.formula.effects or self.formula.structural or self.formula.instruments
        )

    def require_no_bar(self, purpose: str) -> None:
        if self.has_bar:
            raise SuoraError(
                f"{purpose} takes no fixed effects or instruments. Write each effect as a factor, C(name), or "
                "leave out the part after the |."
            )

    @property
    def effect_sizes(self) -> dict[str, int]:
        """The number of levels of each fixed effect that was absorbed."""
        return {}

    @property
    def has_leverages(self) -> bool:
        """Whether rows' leverages are known in full, any fixed effects' part included."""
        return True

    def relation_text(self, weights: Mapping[int, float]) -> str:
        """What an aliased term is made of."""
        return relation_text(weights, self.names)

    def standardised(self, source: Source) -> Self:
        """With the means and deviations that `center` and `scale` need, which take passes of their own."""
        return self

    @abstractmethod
    def unlearned(self) -> "Design":
        """The model alone, but for its means and knots, to be fitted to the same rows again."""

    def require_fittable(self, n: int) -> None:
        """Refuse a learned design that `n` observations cannot be fitted to."""

    def past_data(self, matrix: DesignMatrix) -> list[str]:
        """A phrase for each B-spline that some rows take beyond the fitted data."""
        return []

    def original_scale(self) -> Callable[[Floats], Floats]:
        """The function that undoes any transformation of the response."""
        return lambda values: values

    def centres_of_slopes(self) -> Floats | None:
        """The typical value of each slope's column, if those are the columns of X as they are."""
        return None

    def spans(self, other: "Design") -> bool:
        """Whether the model holds the terms of another in any coding, as far as their formulas show."""
        return False

    def with_shifts(self, shifts: Shifts) -> Self:
        return cast(Self, replace(cast(Any, self), shifts=shifts))

    def merged(
        self, other: Self, share: float, grams: tuple[Floats, Floats]
    ) -> tuple[Self, SparseMatrix, SparseMatrix]:
        mine, theirs = self._beside(other, grams[0]), other._beside(self, grams[1])
        merged = self.with_levels_of(other).with_shifts(mine.shifts.merged(theirs.shifts, share))
        return merged, merged.in_terms_of(mine), merged.in_terms_of(theirs)

    def _beside(self, other: Self, gram: Floats) -> Self:
        """An input that is zero throughout has any unit, so it takes the other's, whose squares might underflow."""
        units, others = self.shifts.units.copy(), other.shifts.units
        for index in np.flatnonzero((units > others) & (self.shifts.centres == 0)).tolist():
            if not gram[self.input_place(index)].any():
                units[index] = others[index]
        return (
            self
            if (units == self.shifts.units).all()
            else self.with_shifts(self.shifts._replace(units=units, is_scaled=True))
        )

    def input_place(self, index: int) -> int:
        """The column of the basis that is a shifted input."""
        return index + 1

    def with_levels_of(self, other: Self) -> Self:
        return self

    @abstractmethod
    def in_terms_of(self, old: Self) -> SparseMatrix:
        """This basis in terms of that of a design that has other shifts and fewer levels."""


def check_weights(label: str, values: Real, locate: Callable[[int], str], whole: bool, xp: Real = np) -> None:
    """Refuse weights that are negative or not finite, and counts that are not whole numbers."""
    is_valid = (values >= 0) & (values < np.inf)
    if whole:
        is_valid = is_valid & (values == xp.floor(values))
    if not xp.all(is_valid):
        row = int(xp.nonzero(~is_valid)[0][0])
        advice = f"Counts are whole numbers, 0 or more; for other weighting use {keyword('weights')}."
        raise SuoraError(
            f"{label} is {float(values[row]):.15g} at {locate(row)}. "
            + (advice if whole else "Weights are finite and 0 or more. Correct it, or use 0 to leave the row out.")
        )
