"""The kernels on their own, against integer and rational arithmetic and NumPy's own factorisation."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suora.numerics.blocks import HOST, Block, Cells, products, unpack
from suora.numerics.cholesky import cholesky, semidefinite_root
from suora.numerics.double_double import ROUNDOFF, Double, rounded, two_product, two_sum
from suora.numerics.sliding import WindowMoments

seeds = st.integers(0, 10**6)
floats = st.floats(1e-100, 1e100) | st.floats(-1e100, -1e-100)
as_fractions = np.frompyfunc(Fraction, 1, 1)


def exactly(values):
    return as_fractions(values.hi) + as_fractions(values.lo)


def integers(seed, *shape):
    return np.random.default_rng(seed).integers(-99, 100, shape)


@given(floats, floats)
def test_sums_and_products_lose_nothing(a, b):
    assert exactly(two_sum(np.array([a]), np.array([b]))) == Fraction(a) + Fraction(b)
    assert exactly(two_product(np.array([a]), np.array([b]))) == Fraction(a) * Fraction(b)


@given(seeds, st.sampled_from([1, 2, 3, 12, 13, 17, 20, 33, 64, 65, 130, 241]), st.integers(1, 1300), st.booleans())
def test_short_products_add_up_to_the_whole(seed, width, n_rows, by_rows):
    left, right = integers(seed, width, n_rows), integers(seed + 1, 3, n_rows)
    left[0] = 1
    stored = left.astype(float, order="F" if by_rows else "C")
    for has_ones in False, True:
        np.testing.assert_array_equal(products(stored, None, has_ones), left @ left.T)
    np.testing.assert_array_equal(products(stored, right.astype(float)), left @ right.T)


@given(seeds, st.integers(1, 20), st.integers(1, 600))
def test_a_batch_has_the_products_of_each_problem(seed, width, n_rows):
    values = integers(seed, width, 3, n_rows)
    np.testing.assert_array_equal(products(values.astype(float)), np.einsum("ibn,jbn->ijb", values, values))


@pytest.mark.parametrize("width", [2, 30, 100])
def test_a_repeated_value_stays_within_the_longest_run(width):
    n_rows = 20_000
    errors = as_fractions(products(np.full((width, n_rows), 0.1))) / (n_rows * Fraction(0.1) ** 2) - 1
    assert abs(errors).max() <= HOST.longest_run(width, n_rows) * ROUNDOFF / 3


@given(seeds, st.sampled_from([(3, 40), (9, 9000)]))
def test_cells_give_the_products_of_their_dummies(seed, shape):
    values, codes = integers(seed, *shape).astype(float), integers(seed + 1, 2, shape[1]) % [[3], [4]]
    cells = Cells(codes[0], 3, (0, 2)), Cells(codes[1], 4, (0,))
    dummies = [
        values[dense] * (each.codes == at) for each in cells for dense in each.multiplies for at in range(each.size)
    ]
    whole, block = np.vstack((values, *dummies)), Block(values, cells)
    np.testing.assert_array_equal(unpack(len(values), cells, block.gram()), whole @ whole.T)
    maps = integers(seed + 2, 2, len(whole)).astype(float)
    np.testing.assert_array_equal(block.combine(maps), maps @ whole)


@pytest.mark.parametrize(("splits", "digits"), [(1, 20), (2, 26), (3, 29)])
def test_each_split_adds_digits(splits, digits):
    values = np.random.default_rng(0).standard_normal((3, 500))
    gram, _ = Block(Double.of(values)).exact_gram(splits).parts
    assert abs(exactly(gram) - as_fractions(values) @ as_fractions(values).T).max() < 500 * 10.0**-digits


@given(seeds, st.integers(3, 30), st.sampled_from(["one", "batch", "extended", "extended batch"]), st.booleans())
@np.errstate(all="ignore")
def test_every_factorisation_passes_over_the_same_column(seed, p, form, is_aliased):
    columns = integers(seed, p + 1, 4 * p).astype(float)
    aliased = 2 + seed % (p - 2)
    if is_aliased:
        columns[aliased] = columns[0] - 2 * columns[1]
    gram, at = columns @ columns.T, (..., 1) if "batch" in form else ...
    given_gram = np.stack((np.eye(p + 1), gram), axis=-1) if "batch" in form else gram
    norms = np.sqrt(np.diagonal(given_gram).T)
    factor = cholesky(Double.of(given_gram) if "extended" in form else given_gram, p, 1e-7 * norms, 1e-15 * norms)
    kept = [term for term in range(p) if not (is_aliased and term == aliased)]
    assert np.flatnonzero(factor.kept[at]).tolist() == kept
    r, directions = rounded(factor.r)[at], rounded(factor.directions)[at]
    expected = np.linalg.cholesky(gram[np.ix_(kept, kept)], upper=True)
    np.testing.assert_allclose(r[np.ix_(kept, kept)], expected, atol=1e-9)
    coef, (sse,), *_ = np.linalg.lstsq(columns[kept].T, columns[p])
    assert [*-directions[kept, p], factor.squares[at][p]] == pytest.approx([*coef, sse], rel=1e-9, abs=1e-12)


@given(seeds, st.integers(1, 200), st.booleans())
def test_a_window_has_the_moments_of_its_own_rows(seed, longest, is_exact):
    values, rng = integers(seed, 2, 300).astype(float), np.random.default_rng(seed)
    stops = np.sort(rng.integers(1, 301, 50))
    starts = np.maximum.accumulate(np.maximum(stops - rng.integers(1, longest + 1, 50), 0))

    def columns(rows, centres, exact):
        shifted = np.array([np.ones(rows.shape), *(values.take(rows, axis=1, mode="wrap") - centres[:, None])])
        return (Double.of(shifted) if exact else shifted,) * 2

    gram, _, centres = WindowMoments(3, lambda rows: values[:, rows], columns, is_exact).of(starts, stops)
    for window, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        own = np.vstack((np.ones(stop - start), values[:, start:stop] - centres[:, [window]]))
        np.testing.assert_array_equal(rounded(gram)[..., window], own @ own.T)


@given(seeds, st.integers(1, 6), st.booleans())
@np.errstate(all="ignore")
def test_a_singular_matrix_has_a_root_of_its_own_rank(seed, rank, is_exact):
    """The first two columns all but coincide, which a factor without pivoting does not survive."""
    vectors = np.random.default_rng(seed).standard_normal((20, 7, rank))
    vectors[:, 1] = vectors[:, 0] + 5e-8 * vectors[:, 1]
    matrices = (vectors @ vectors.mT).transpose(1, 2, 0)
    if is_exact:
        matrices = sum(two_product(each[:, None], each) for each in vectors.T)
    root = rounded(semidefinite_root(matrices))
    np.testing.assert_allclose(np.einsum("ikn,jkn->ijn", root, root), rounded(matrices), atol=1e-12)
    assert np.median(root.any(axis=0).sum(axis=0)) == rank
