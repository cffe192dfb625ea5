"""The design of a model with fixed effects. Its rows are those of the basis, less what the effects explain of them.

The constant stays as it is, and belongs to no term. A regression on these rows has the slopes and the residuals of
the one with dummies (Frisch and Waugh 1933; Lovell 1963), so every later pass serves it unchanged.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from itertools import chain
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from suora.data.batch import Batch
from suora.design.formula import FormulaDesign
from suora.design.table_matrix import FormulaMatrix, RowsInUse
from suora.formula.tree import Formula
from suora.numerics.basis import LEAST_ROUNDING, Basis
from suora.numerics.blocks import Block
from suora.numerics.design_matrix import DesignMatrix
from suora.numerics.double_double import Floats, Indices, Mask, Scalar, each, rounded
from suora.numerics.levels import Keys, as_texts, united
from suora.numerics.moments import Moments
from suora.numerics.solution import Solution
from suora.numerics.sparse import Combination, SparseMatrix

_CONNECTED = 1e-4  # a sum of the null values, which are of size one


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """The regression of each column of the basis on the dummies. Sequences have a part for each effect."""

    keys: tuple[Keys, ...]
    counts: Sequence[Floats]  # of each level; zero if it has no rows but singletons
    values: Sequence[Floats]  # a row for each level
    components: Sequence[
        tuple[Indices, Indices] | None
    ]  # of the first effect's levels and of a later one's, if several
    null: Sequence[Floats] | None  # as in `DummySolution`, where the components do not tell all
    largest: int  # the effect with the most levels
    weights: Floats  # of its levels
    sizes: Floats  # for each column, the length of its effects
    between: Floats  # the centred products of what the effects explain
    is_exact: bool = False  # whether the effects must be subtracted in double-double

    def transformed(self, combinations: SparseMatrix) -> "FixedEffects":
        """Those of other columns, each a row of `combinations`."""
        values = [np.ascontiguousarray((combinations @ each.T).T) for each in self.values]
        between = combinations @ (combinations @ self.between).T
        return replace(self, values=values, sizes=abs(combinations) @ self.sizes, between=between)

    def without_empty_levels(self) -> "FixedEffects":
        used = [counts > 0 for counts in self.counts]

        def own(parts: Sequence[Any]) -> list[Any]:
            return [part[is_used] for part, is_used in zip(parts, used, strict=True)]

        return replace(
            self,
            keys=tuple(tuple(part[is_used] for part in keys) for keys, is_used in zip(self.keys, used, strict=True)),
            counts=own(self.counts),
            values=own(self.values),
            components=[
                pair and (pair[0][used[0]], pair[1][is_used])
                for pair, is_used in zip(self.components, used[1:], strict=True)
            ],
            null=self.null and own(self.null),
            weights=self.weights[used[self.largest]],
        )

    def places(self, levels: Sequence[tuple[Keys, Indices]]) -> tuple[list[Indices], Mask | None]:
        """The place of each of some rows among the levels, and if any, the rows whose sum of effects is unknown."""
        codes, unknown = [], []
        for own, counts, (keys, rows) in zip(self.keys, self.counts, levels, strict=True):
            found, is_known = np.arange(len(counts)), counts > 0
            if keys is not own:
                both, mine, theirs = united(own, keys)
                found = np.full(len(both[0]), -1)
                found[mine] = np.arange(len(mine))
                found = found.take(theirs)
                is_known = is_known.take(found) & (found >= 0)
            codes.append(rows if keys is own else found.take(rows))
            if not is_known.all():
                unknown.append(~is_known.take(rows))
        for pair, later in zip(self.components, codes[1:], strict=True):
            if pair is not None:
                unknown.append(pair[0].take(codes[0]) != pair[1].take(later))
        if self.null is not None:
            unknown.append(np.abs(sum(map(np.take, self.null, codes))) > _CONNECTED)
        is_unknown = np.logical_or.reduce(unknown)
        return codes, cast(Mask, is_unknown) if is_unknown.any() else None


@dataclass(eq=False)
class AbsorbedDesign(FormulaDesign):
    effects: FixedEffects = field(kw_only=True)
    rank: int = 0  # of the dummies

    @classmethod
    def of(cls, design: FormulaDesign, effects: FixedEffects, rank: int) -> "AbsorbedDesign":
        return cls(**{each.name: vars(design)[each.name] for each in fields(FormulaDesign)}, effects=effects, rank=rank)

    @cached_property
    def plain(self) -> FormulaDesign:
        """The same basis without the effects, in which differences between rows of one level are taken."""
        design = FormulaDesign(**{each.name: vars(self)[each.name] for each in fields(FormulaDesign)})
        return replace(design, formula=replace(self.formula, effects=()))

    @property
    def n_dense(self) -> int:
        return self.n_basis

    @cached_property
    def effect_sizes(self) -> dict[str, int]:
        pairs = zip(self.formula.effects, self.effects.counts, strict=True)
        return {":".join(columns): int(np.count_nonzero(counts)) for columns, counts in pairs}

    @property
    def has_leverages(self) -> bool:
        return self.rank == np.count_nonzero(self.effects.counts[self.effects.largest])

    @property
    def response_place(self) -> int:
        return len(self.spec.monomials) - 1

    @property
    def absorbed_length(self) -> float:
        return float(
            self.shifts.units[-1] * max(self.effects.between[self.response_place, self.response_place], 0) ** 0.5
        )

    def relation_text(self, weights: Mapping[int, float]) -> str:
        return f"{super().relation_text(weights)} + fixed effects" if weights else "a sum of fixed effects"

    def matrix(self, batch: Batch, with_response: bool = True) -> FormulaMatrix:
        return self.demeaned(super().matrix(batch, with_response))

    def demeaned(self, plain: FormulaMatrix) -> "AbsorbedMatrix":
        """Rows whose sum of effects is unknown are left out."""
        codes, is_unknown = self.effects.places(plain.effect_levels)
        if is_unknown is None:
            return AbsorbedMatrix(self, plain, codes, 0)
        known = np.flatnonzero(~is_unknown)
        weights, counts = (None if values is None else values[known] for values in (plain.weights, plain.counts))
        rows = RowsInUse(
            known if plain.kept is None else plain.kept[known], plain.n_dropped, dict(plain.missing), weights, counts
        )
        fewer = self._matrix(replace(plain.evaluator, kept=rows.kept), rows, plain.with_response)
        return AbsorbedMatrix(self, fewer, [each[known] for each in codes], plain.n_rows - len(known))

    def submodel(
        self, formula: Formula, response: tuple[Combination, float] | None = None
    ) -> tuple[Self, list[Combination]]:
        design, columns = super().submodel(formula, response)
        design.effects = self.effects.transformed(SparseMatrix.of_rows(columns, self.n_basis))
        return design, columns

    def rounding(self, sizes: Floats, relative: Floats) -> Floats:
        """The inputs were rounded before the effects were taken from them, and the effects are rounded too."""
        return super().rounding(sizes + self.effects.sizes, relative) + LEAST_ROUNDING * self.effects.sizes

    def sensitivity(self, combination: Floats, gram: Floats, norms: Floats, relative: Floats) -> Scalar:
        return Basis.sensitivity(self, combination, gram, norms, relative)

    def effect_columns(self, solution: Solution) -> dict[str, Any]:
        """The columns of `Fit.fixed_effects`. In each component, the first level of each later effect is zero."""
        effects, orders = self.effects, []
        estimates = [values @ solution.residual_map for values in effects.values]
        # The constant has no effects, so the shifts that it would have undone come in here.
        written, units = self.written_columns(np.ones(self.n_basis))
        shifts = np.array([float(each.get(0, 0)) for each in written]) * units
        estimates[0] = estimates[0] + (shifts[-1] - shifts[:-1] @ np.nan_to_num(solution.coef))
        for effect, (keys, counts) in enumerate(zip(effects.keys, effects.counts, strict=True)):
            order = np.lexsort([_ranks(part) for part in keys[::-1]])
            orders.append(order := order[counts[order] > 0])
            if effect:
                first, own = effects.components[effect - 1] or (
                    np.zeros(len(estimates[0]), int),
                    np.zeros(len(counts), int),
                )
                first, own = np.split(np.unique(np.append(first, own), return_inverse=True)[1], [len(first)])
                references = np.zeros(max(first.max(), own.max()) + 1)
                labels, places = np.unique(own[order], return_index=True)
                references[labels] = estimates[effect][order[places]]
                estimates[0], estimates[effect] = estimates[0] + references[first], estimates[effect] - references[own]
        levels = (
            zip(*(as_texts(part[order]) for part in keys), strict=True)
            for keys, order in zip(effects.keys, orders, strict=True)
        )
        return {
            "effect": [label for label, size in self.effect_sizes.items() for _ in range(size)],
            "level": [":".join(parts) for parts in chain(*levels)],
            "estimate": np.concatenate(list(map(np.take, estimates, orders))),
            "n": np.concatenate(list(map(np.take, effects.counts, orders))).astype(np.int64),
        }


def _ranks(keys: NDArray[Any]) -> NDArray[Any]:
    """Values that sort as the levels should: numbers by value, and other text by code point."""
    if keys.dtype.kind == "i":
        return keys
    with suppress(ValueError):
        return keys.astype(np.float64)
    return np.unique(keys, return_inverse=True)[1]


@dataclass(slots=True)
class _DemeanedBlock(Block):
    """Its rounding is that of the values before the effects were taken from them."""

    effect_sizes: Callable[[], Floats] | None = None

    def __abs__(self) -> Self:
        assert self.effect_sizes is not None
        sizes = np.abs(rounded(self.values))
        return self.like(sizes + self.effect_sizes() * sizes[0])


class AbsorbedMatrix(FormulaMatrix):
    """Every column is dense."""

    def __init__(self, design: AbsorbedDesign, plain: FormulaMatrix, codes: list[Indices], n_unconnected: int) -> None:
        vars(self).update(vars(plain))
        self.basis, self.cells, self.n_dense = design, (), design.n_basis
        self.n_excluded, self.n_unconnected = plain.n_excluded + n_unconnected, n_unconnected
        self.codes, self._plain, self._effects, self._response = codes, plain, design.effects, design.response_place

    def _looked_up(self, span: slice) -> Iterator[Floats]:
        return (
            values.take(codes[span], axis=0) for values, codes in zip(self._effects.values, self.codes, strict=True)
        )

    def subset(self, rows: Indices) -> Self:
        part = super().subset(rows)
        part.codes, part._plain = [codes[rows] for codes in self.codes], self._plain.subset(rows)
        return part

    def block(self, span: slice, exact: bool = False) -> Block:
        is_exact = exact or self._effects.is_exact
        plain = self._plain.block(span, is_exact)
        values = each(lambda part: Block(part, plain.cells).dense(), plain.values)
        if is_exact:
            for part in self._looked_up(span):
                values = values - np.ascontiguousarray(part.T)
        else:
            values -= reduce(lambda total, part: np.add(total, part, out=total), self._looked_up(span)).T
        if not self.with_response:
            values[self._response] = 0.0

        def effect_sizes() -> Floats:
            # An effect that should be zero is only as near to that as the others' rounding allows.
            typical = self._effects.sizes / math.sqrt(self._effects.weights.sum())
            return cast(Floats, sum(map(np.abs, self._looked_up(span)), typical).T)

        return _DemeanedBlock(values if exact else rounded(values), effect_sizes=effect_sizes)

    def offsets(self, span: slice) -> Floats:
        shifts, pairs = self.basis.shifts, zip(self._effects.values, self.codes, strict=True)
        own = shifts.centres[-1] + shifts.units[-1] * sum(
            values[:, self._response][codes[span]] for values, codes in pairs
        )
        return cast(Floats, own if (written := self._plain.offsets(span)) is None else own + written)

    def absorbed_leverages(self, span: slice) -> Floats:
        shares = 1 / self._effects.weights.take(self.codes[self._effects.largest][span])
        return cast(Floats, shares if self.weights is None else shares * self.weights[span])

    def moments(self, splits: int = 0) -> Moments:
        return DesignMatrix.moments(self, splits)
