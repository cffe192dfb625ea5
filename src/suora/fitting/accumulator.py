"""`Accumulator`: a fit that grows batch by batch."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from suora.data.batch import NO_ROLES, Roles, roles_of
from suora.data.frames import frame_of
from suora.data.source import HeldSource, Subtotal, is_dask, naming
from suora.data.streams import require_same_columns
from suora.design.formula import FormulaDesign, open_formula
from suora.design.splines import knots_around
from suora.errors import SuoraError, announce
from suora.fitting.fit import Fit, fit_moments
from suora.fitting.options import passed_options
from suora.fitting.passes import one_pass_moments
from suora.formula.terms import expand, parse
from suora.formula.tree import Formula, splines_of, standardised_calls
from suora.formula.unparse import label_of, unparse
from suora.wording import brief_notes, shown

_OTHER, _MERGED = "the other accumulator", "the rows merged earlier"
_ADDING = threading.Lock()  # shared, as a lock of its own could not be pickled with an accumulator


@dataclass(frozen=True)
class _Held:
    """All that is kept of some batches. The first one settles the formula and the columns."""

    formula: Formula | None = None
    roles: Roles = NO_ROLES
    columns: tuple[str, ...] = ()  # of a table in memory; empty for others, whose unused columns are never read
    kind: str = "polars"
    subtotal: Subtotal = field(default_factory=Subtotal)
    n_batches: int = 0

    def joined(self, other: "_Held", where: str) -> "_Held":
        first = self if self.formula else other
        if self.columns and other.columns:
            require_same_columns(other.columns, self.columns, where)
        if self.formula and other.formula and (self.formula, self.roles) != (other.formula, other.roles):
            raise SuoraError(
                f"In {where} the model is {shown(unparse(other.formula))}, but here it is "
                f"{shown(unparse(self.formula))}. Spell the columns alike, and write out any dot."
            )
        subtotal, n_batches = self.subtotal + other.subtotal, self.n_batches + other.n_batches
        return _Held(first.formula, first.roles, self.columns or other.columns, first.kind, subtotal, n_batches)

    def relabelled(self, rename: Callable[[str], str]) -> "_Held":
        """With other words for the place where each column's type was first seen."""
        kinds = {name: (kind, rename(place)) for name, (kind, place) in self.subtotal.kinds.items()}
        return replace(self, subtotal=replace(self.subtotal, kinds=kinds))


class Accumulator:
    """The moments of the batches seen so far. It holds no rows, and can be pickled, merged and fitted at any time.

    `weights` and `counts` name columns of the batches. `weights` and `where` may be expressions, as in `suora.fit`.
    """

    def __init__(
        self, formula: str, *, weights: str | None = None, counts: str | None = None, where: str | None = None
    ) -> None:
        parsed = parse(formula)
        if not (isinstance(weights, str | None) and isinstance(counts, str | None)):
            raise SuoraError("An accumulator takes its weights and counts from each batch. Give a column's name.")
        if calls := standardised_calls(expand(parsed, {}, ["`.`"]).joint):
            raise SuoraError(
                f"{label_of(calls[0])} needs the mean of all the rows, but an accumulator sees each batch once. "
                "Drop it, or write the numbers in, as in I((x - 10) / 2). Accuracy does not depend on centring."
            )
        for spline in splines_of(expand(parsed, {}, ["`.`"]).joint):
            knots_around(spline)
        self._formula, self._weights, self._counts = formula, weights, counts
        self._where = roles_of(where=where).where
        self._held = _Held()

    @property
    def formula(self) -> str:
        return self._formula

    @property
    def n(self) -> int:
        """The observations used so far."""
        moments = self._held.subtotal.total
        return 0 if moments is None else int(moments.counts.n)

    def update(self, batch: Any) -> Self:
        """Add the rows of any `data` that `suora.fit` takes. If this fails, nothing is added."""
        held = self._held
        where = f"batch {held.n_batches}"
        frame = frame_of(_columns_only(batch))
        columns = () if frame is None else tuple(frame.columns)
        if frame is not None and not columns:
            return self._add(_Held(n_batches=1), where)
        if columns and held.columns:
            require_same_columns(columns, held.columns, where)
        with naming(where):
            source, design = open_formula(
                self._formula,
                batch,
                Roles(self._weights, self._counts, is_part=True, where=self._where),
                may_hold=False,
            )
            if held.formula and _unordered(design.formula) == _unordered(held.formula):
                design = FormulaDesign(held.formula)
            design.learned = {spline: knots_around(spline) for spline in splines_of(design.formula)}
            subtotal = source.subtotal(partial(one_pass_moments, design), where)
        return self._add(
            _Held(design.formula, source.roles._replace(is_part=False), columns, source.kind, subtotal, 1), where
        )

    def merge(self, other: "Accumulator") -> Self:
        """Add the rows of `other`, which stays as it is. Merged with itself, an accumulator has each row twice."""
        if not isinstance(other, Accumulator):
            raise SuoraError(f"merge takes an Accumulator, not this {type(other).__name__}. For rows, use update.")
        if self._model() != other._model():
            raise SuoraError(
                f"{self._call()} cannot be merged with {other._call()}. Make both with the same arguments."
            )
        return self._add(other._held.relabelled(lambda place: _OTHER), _OTHER)

    def fit(self, **keywords: Any) -> Fit:
        """The fit of the rows so far. Of the keywords of `suora.fit`, it takes those that need only moments."""
        held, options = self._held, passed_options("Accumulator.fit", **keywords)
        if options.is_robust or not options.roles.is_empty:
            raise SuoraError(
                "An accumulator keeps no rows, so its weights are fixed and its standard errors classical. "
                "For others, give suora.fit a list of batches, a lazy frame or a file."
            )
        if held.subtotal.total is None:
            raise SuoraError("The accumulator has no rows yet. Call update with a batch first.")
        notes, matches = brief_notes(list(held.subtotal.notes)), held.subtotal.matches
        matches.require_any(held.roles.where)
        source = HeldSource([], notes, held.roles, held.kind, held.subtotal.conventions, matches)
        fitted = fit_moments(held.subtotal.total, source, options)
        announce(fitted.notes)
        return fitted

    def _add(self, more: _Held, where: str) -> Self:
        with _ADDING:
            self._held = self._held.joined(more, where).relabelled(lambda place: _MERGED if place == _OTHER else place)
        return self

    def _model(self) -> tuple[Any, ...]:
        return expand(parse(self._formula), {}, ["`.`"]), self._weights, self._counts, self._where

    def _call(self) -> str:
        named = (("weights", self._weights), ("counts", self._counts), ("where", self._where))
        return f"Accumulator({self._formula!r}{''.join(f', {key}={name!r}' for key, name in named if name)})"

    def __repr__(self) -> str:
        return f"<{self._call()} with n = {self.n:,}>"


def _unordered(formula: Formula) -> tuple[Any, ...]:
    """A model, but for the order in which a batch's columns fill the dot."""
    return formula.response, formula.offsets, formula.effects, set(map(frozenset, formula.terms))


def _columns_only(batch: Any) -> Any:
    if not is_dask(batch):
        return batch
    from suora.data.dask import is_frame, without_rows

    return without_rows(batch) if is_frame(batch) else batch
