"""`where` and weights that are expressions, in the language of formulas."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from suora.data.batch import Batch, Computed, Request, Roles
from suora.data.columns import missing_rows
from suora.data.opening import has_column
from suora.design.transforms import Evaluator
from suora.errors import SuoraError, UnknownColumn
from suora.formula.parser import BACKTICKS, parse_expressions
from suora.formula.tree import Expression, columns_of, compared_texts, standardised_within
from suora.numerics.double_double import Floats
from suora.wording import shown

_SIGNS = re.compile(r"[-+*/^(`<>=!&|%]")


class ComputedColumn(Computed):
    @cached_property
    def expression(self) -> Expression:
        (expression,) = parse_expressions(str(self))
        if call := next(standardised_within(expression), None):
            raise SuoraError(f"{call.function}() has no place in {shown(self)}. Write the numbers in.")
        if next(columns_of(expression), None) is None:
            raise SuoraError(f"{shown(self)} uses no column. {BACKTICKS}")
        return expression

    @property
    def request(self) -> Request:
        return Request(tuple(dict.fromkeys(columns_of(self.expression))))

    @cached_property
    def texts(self) -> Mapping[str, Collection[str]]:
        texts = defaultdict(list)
        for name, text in compared_texts(self.expression):
            texts[name].append(text)
        return dict(texts)

    @np.errstate(all="ignore")
    def values(self, batch: Batch) -> Floats:
        gaps = [missing_rows(batch.values[name]) for name in self.request.values]
        is_left_out = np.logical_or.reduce(gaps if batch.excluded is None else [*gaps, batch.excluded])
        if not is_left_out.any():
            return Evaluator(batch, None, {}).values(self.expression, slice(None))
        values, kept = np.full(batch.n_rows, np.nan), np.flatnonzero(~is_left_out)
        if len(kept):
            values[kept] = Evaluator(batch, kept, {}).values(self.expression, slice(None))
        return values

    @np.errstate(all="ignore")
    def truth(self, batch: Batch) -> Floats:
        return Evaluator(batch, None, {}, is_strict=False).truth(self.expression, slice(None))


def with_computed(data: Any, roles: Roles) -> tuple[Any, Roles]:
    """The roles with their expressions read. Weights are one unless a column has that very name."""
    if roles.where is not None:
        roles = roles._replace(where=ComputedColumn(roles.where))
    if isinstance(weights := roles.weights, str) and _SIGNS.search(weights):
        data, is_column = has_column(data, str(weights))
        computed = ComputedColumn(weights)
        try:
            roles = roles._replace(weights=str(weights) if is_column else computed.request and computed)
        except SuoraError as error:
            raise UnknownColumn(
                f"The weights {shown(weights)} are no column of the data, and no expression. {error}"
            ) from None
    return data, roles
