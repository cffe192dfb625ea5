"""A fit on some of the rows, scored on those and on the rest."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from suora.data.batch import NO_ROLES, Batch, label_text, rows_of
from suora.data.source import Source
from suora.design.design import Design
from suora.design.formula import open_formula
from suora.errors import SuoraError, announce
from suora.fitting.fit import Fit, fit_source
from suora.fitting.options import checked_options
from suora.inference.prediction import Scores, score_source


class _Split(Source):
    """The held-out rows of a source, or the others. Each pass draws the same ones."""

    def __init__(self, whole: Source, fraction: float, seed: int, held_out: bool) -> None:
        self._whole, self._fraction, self._seed, self._held_out = whole, fraction, seed, held_out
        self.roles, self.kind = whole.roles, whole.kind

    def batches(self) -> Iterator[Batch]:
        random, seen = np.random.default_rng(self._seed), 0
        for batch in self._whole.batches():
            share = round((seen + batch.n_rows) * self._fraction) - round(seen * self._fraction)
            seen += batch.n_rows
            yield rows_of(batch, np.flatnonzero((random.permutation(batch.n_rows) < share) == self._held_out))
        self.notes, self.conventions, self.matches = self._whole.notes, self._whole.conventions, self._whole.matches


class _KnownLevels(Source):
    """The rows whose levels a design has seen, unweighted. The others cannot be predicted, and are counted."""

    def __init__(self, whole: Source, design: Design) -> None:
        self._whole, self._design, self.n_unseen = whole, design, 0

    def batches(self) -> Iterator[Batch]:
        for batch in self._whole.batches():
            is_known = np.ones(batch.n_rows, dtype=bool)
            for factor, levels in zip(self._design.factors, self._design.levels, strict=True):
                column = batch.categories(factor.column)
                is_seen = [label_text(level) in levels.places for level in column.levels]
                is_known &= np.array([*is_seen, True])[column.codes]
            if batch.excluded is not None:
                is_known |= batch.excluded
            self.n_unseen += int(np.count_nonzero(~is_known))
            yield replace(batch if is_known.all() else rows_of(batch, np.flatnonzero(is_known)), roles=NO_ROLES)


def fit_holdout(formula: str, data: Any, fraction: float, seed: int, **keywords: Any) -> tuple[Fit, Scores, Scores]:
    """The fit without a random `fraction` of the rows, its scores on its own rows, and those on the held-out ones."""
    if not 0 < fraction < 1:
        raise SuoraError(f"The holdout is a fraction between 0 and 1, not {fraction!r}. Try 0.2.")
    options = checked_options(**keywords)
    whole, design = open_formula(formula, data, options.roles)
    whole.require_repeatable("A holdout")
    training = _Split(whole, fraction, seed, held_out=False)
    fit = fit_source(training, design.standardised(training), options)
    announce(fit.notes)
    validation = _KnownLevels(_Split(whole, fraction, seed, held_out=True), fit.design)
    train, held_out = (
        score_source(fit.design, fit.solution, rows) for rows in (_KnownLevels(training, fit.design), validation)
    )
    notes = [f"A random {fraction:.0%} of the rows (seed {seed}) is held out of the fit."]
    if validation.n_unseen:
        notes.append(f"Held-out rows with a level that the fit has not seen ({validation.n_unseen:,}) are not scored.")
    return replace(fit, notes=(*fit.notes, *notes)), train, held_out
