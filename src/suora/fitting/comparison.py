"""`suora.compare`: fits side by side, and ranked by cross-validation if their rows are given."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from suora.data.batch import NO_ROLES
from suora.errors import SuoraError
from suora.fitting.options import checked_options
from suora.inference.results import Results
from suora.numerics.solution import CHOSEN
from suora.views.comparison import Comparison, comparison_of


def compare(
    *given: Results | Iterable[Results],
    names: Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    data: Any = None,
    folds: Any = None,
    seed: int = 0,
) -> Comparison:
    """Fits side by side, each with an F test against the nearest earlier one that it is nested with.

    `keep` and `drop` choose the terms shown, and `labels` renames them. A factor's name stands for all its levels.
    With `data`, the fits of formulas are ranked by `cross_validate` on the same `folds`, ten by default.
    """
    fits: Any = tuple(given[0]) if len(given) == 1 and isinstance(given[0], list | tuple | Iterator) else given
    if not fits or not all(isinstance(fit, Results) for fit in fits):
        raise SuoraError("compare takes the results of suora.fit, as in compare(small, large). Give one or more.")
    table = comparison_of(fits, names, keep, drop, labels)
    if data is None:
        if folds is not None:
            raise SuoraError("A fit holds no rows, and cross-validation needs them. Give data= beside folds=.")
        return table
    from suora.fitting.validation import validation_columns

    data, errors = list(data) if isinstance(data, Iterator) else data, []
    for name, fit in zip(table.names, fits, strict=True):
        if reason := _why_not_ranked(fit, fits[0]):
            raise SuoraError(f"{name} cannot be ranked by cross-validation: {reason}.")
        options = checked_options(**fit.penalty)._replace(roles=fit.fitted_roles(NO_ROLES))
        errors.append(validation_columns(fit.formula, data, True, options, 10 if folds is None else folds, seed)[2])
    return replace(table, cv_rmse=tuple(errors))


def _why_not_ranked(fit: Results, first: Results) -> str | None:
    if fit.formula is None:
        return "it was fitted to arrays. Call cross_validate on each X"
    if fit.vcov == CHOSEN.label:
        return "its terms were chosen from all the rows. Read its error in the table of select"
    if fit.solution.effective_df is not None and not fit.penalty:
        return "it was saved without its penalty. Fit it again"
    if (
        fit.response != first.response
        or fit.n + fit.solution.counts.absorbed.n_singletons != first.n + first.solution.counts.absorbed.n_singletons
    ):
        return "it has another response or other rows than the first. Fit all to the same"
    return None
