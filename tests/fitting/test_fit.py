"""The `Fit`, its inputs, and the errors for bad ones."""

import multiprocessing
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from threadpoolctl import threadpool_info, threadpool_limits

import exact
import suora

RNG = np.random.default_rng(0)
X = RNG.integers(0, 100, (40, 3))
Y = X @ [1.0, -2.0, 0.5] + 30 * RNG.normal(size=40)
TABLE = pd.DataFrame(X, columns=list("abc")).assign(
    y=Y, g=list("pqrs") * 10, w=RNG.random(40), k=RNG.integers(1, 5, 40)
)


def test_figures_match_statsmodels():
    fit, peer = suora.fit("y ~ a + b", TABLE, weights="w"), smf.wls("y ~ a + b", TABLE, weights=TABLE["w"]).fit()
    for ours, theirs in [
        (fit.coef, peer.params),
        (fit.t_value, peer.tvalues),
        (fit.p_value, peer.pvalues),
        (fit.cov, peer.cov_params()),
        (fit.conf_int(0.9), peer.conf_int(0.1)),
        (
            [fit.r2, fit.adj_r2, fit.f_value, fit.f_p_value],
            [peer.rsquared, peer.rsquared_adj, peer.fvalue, peer.f_pvalue],
        ),
        ([fit.sse, fit.log_likelihood, fit.aic], [peer.ssr, peer.llf, peer.aic + 2]),
    ]:
        assert np.asarray(ours) == pytest.approx(np.asarray(theirs), rel=1e-9)
    assert list(fit.terms()["term"]) == ["Intercept", "a", "b"]
    assert fit.overview()["n"][0] == 40


def test_condition_number_is_that_of_the_standardised_predictors():
    assert suora.fit(X * [1e9, 1, 1e-9], Y).condition_number == pytest.approx(np.linalg.cond(np.corrcoef(X.T)) ** 0.5)


def test_counts_repeat_rows_also_in_scale():
    formula, repeated = "y ~ scale(a) + g", TABLE.loc[TABLE.index.repeat(TABLE["k"])]
    fit, peer = suora.fit(formula, TABLE, counts="k"), smf.ols("y ~ I((a - a.mean()) / a.std()) + g", repeated).fit()
    assert fit.n == len(repeated)
    assert sorted(fit.coef) == pytest.approx(sorted(peer.params), rel=1e-10)
    assert sorted(fit.std_error) == pytest.approx(sorted(peer.bse), rel=1e-10)


def test_dot_keeps_the_order_of_the_data_and_leaves_out_the_weights():
    fit = suora.fit("y ~ . + log(c + 1) + a:b - k", TABLE, weights="w")
    assert fit.names == ("Intercept", "a", "b", "c", "g[q]", "g[r]", "g[s]", "log(c+1)", "a:b")


def read_only(values):
    values = np.array(values)
    values.setflags(write=False)
    return values


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        read_only,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f8"),
        *(lambda x, dtype=dtype: x.astype(dtype) for dtype in ("u1", "i1", "i4", "u8", "f4", "g", "O")),
        pd.DataFrame,
        lambda x: pl.DataFrame(x, orient="row"),
    ],
)
def test_any_dtype_and_layout(form):
    fit, truth = suora.fit(form(X), Y), exact.least_squares([np.ones(40), *X.T], Y)
    assert fit.coef == pytest.approx(truth.coef, rel=1e-12)
    assert fit.predict(form(X)) == pytest.approx(truth.coef[0] + X @ truth.coef[1:], rel=1e-11)


def test_a_frame_as_x_keeps_its_names_and_is_matched_by_them():
    fit = suora.fit(TABLE[["a", "b"]], TABLE["y"])
    truth = exact.least_squares([np.ones(40), *X.T[:2]], Y).coef
    assert fit.names == ("Intercept", "a", "b")
    assert fit.predict(TABLE[["g", "b", "a"]]) == pytest.approx(truth[0] + X[:, :2] @ truth[1:])


def test_scores():
    fit = suora.fit("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]})
    truth, predicted = np.array([8.0, 8.0, 13.0]), np.array([7.0, 9.0, 11.0])
    for scores in fit.score({"x": [3, 4, 5, None], "y": [*truth, 1]}), suora.score(truth, predicted):
        assert (scores.sse, scores.mse, scores.rmse, scores.mae) == pytest.approx((6, 2, 2**0.5, 4 / 3))
        assert (scores.r, scores.r2) == pytest.approx((np.corrcoef(truth, predicted)[0, 1], 1 - 6 / (50 / 3)))


def test_a_fit_is_frozen_and_small():
    x = np.random.default_rng(1).normal(size=(50_000, 3))
    fit = pickle.loads(stored := pickle.dumps(suora.fit(x[:, :2], x[:, 2])))
    assert len(stored) < 5000
    for values in (fit.coef, fit.std_error, fit.p_value):
        with pytest.raises(ValueError, match="read-only"):
            values[0] = 1
    with pytest.raises(AttributeError):
        fit.notes = ()


def with_value(values, index, value):
    values = np.array(values, dtype=float)
    values[index] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((with_value(X, (17, 2), np.nan), Y), {}, r"Column 2 .* NaN at row 17"),
        ((with_value(X, (slice(None), 1), np.inf), Y), {}, r"Column 1 .* infinite at row 0"),
        ((X, with_value(Y, 3, -np.inf)), {}, "y is infinite at row 3"),
        ((X, Y[:-1]), {}, "39 rows.* 40"),
        ((X[:0], Y[:0]), {}, "no rows"),
        ((X[:, :0], Y), {"intercept": False}, "no columns"),
        ((X + 1j, Y), {}, "real numbers"),
        (([[1, 2], [3]], [1, 2]), {}, "equal length"),
        ((X[None], Y), {}, "3 dimensions"),
        ((X, np.column_stack((Y, Y))), {}, "2 columns"),
        ((np.ma.masked_equal(X, X[5, 0]), Y), {}, "masked at row"),
        ((TABLE[["a", "g"]], Y), {}, "'g'.* formula"),
        ((X, Y), {"weights": with_value(np.ones(40), 4, -1)}, "-1 at row 4"),
        ((X, Y), {"weights": np.zeros(40)}, "weight"),
        ((X, Y), {"counts": np.full(40, 1.5)}, "whole numbers"),
        ((with_value(np.tile(X, (9, 1)), (1, 0), 1e300), np.tile(Y, 9)), {}, "overflow"),
        (("y ~ a", TABLE.assign(a=with_value(X[:, 0], 9, np.inf))), {}, "'a' is infinite at row 9"),
        (("y ~ a", TABLE.assign(y=np.nan)), {}, "'y' is missing"),
        (("y ~ a", TABLE[:0]), {}, "no rows"),
        (("g ~ a", TABLE), {}, "'g' holds text"),
        (("y ~ sqrt(a - 200)", TABLE), {}, "row 0, where 'a' is"),
        (("y ~ I(1 / (k - k))", TABLE), {}, "undefined"),
        (("y ~ scale(k - k)", TABLE), {}, "do not vary"),
        (("y ~ C(g, ref='z')", TABLE), {}, "no level 'z'"),
        (("y ~ a + id", TABLE.assign(id=[f"row {row}" for row in range(40)])), {}, "'id'.* identifier.* y ~ a$"),
        (("y ~ a", TABLE), {"weights": np.ones(39)}, "39 values.* 40 rows"),
        (("y ~ poly(a, 30):poly(b, 30)", TABLE), {}, "degree 60"),
        ((X * 1e-200, Y * 1e200), {}, "range of float64"),
        (("y ~ a + id", TABLE[:6].assign(id=list("uvwxyz"))), {}, "identifier"),
        (("y ~ a",), {}, "formula and data"),
    ],
)
def test_bad_input_says_what_and_where(arguments, keywords, message):
    with pytest.raises(suora.SuoraError, match=message):
        suora.fit(*arguments, **keywords)


def test_dates_and_plain_numbers_do_not_stand_in_for_each_other():
    dated = TABLE.assign(a=pd.to_datetime(TABLE["a"], unit="D"))
    for fitted, given in (dated, TABLE), (TABLE, dated):
        with pytest.raises(suora.SuoraError, match=r"'a' holds .* but held"):
            suora.fit("y ~ a", fitted).predict(given)
    assert np.isnan(suora.fit("y ~ a", dated).predict({"a": [None]})).all()


def test_predictions_on_arrays_keep_their_digits_beside_large_offsets():
    x = 1.79e15 + X[:, :1]
    intercept, slope = exact.least_squares([np.ones(40), x[:, 0]], Y).exact_coef
    assert suora.fit(x, Y).predict(x) == pytest.approx([float(intercept + slope * int(v)) for v in x[:, 0]], rel=1e-12)


def test_labels_that_look_alike_stay_apart_with_a_warning():
    with pytest.warns(suora.SuoraWarning, match="'Inc', 'Inc.', 'inc'"):
        assert suora.fit("y ~ g", TABLE.assign(g=["Inc", "inc", "Inc.", "Ltd"] * 10)).rank == 4


def large(seed=2):
    values = np.random.default_rng(seed).normal(size=(150_000, 9))
    return values[:, 1:], values[:, 0] + values[:, 1]


def coefficients(seed):
    return suora.fit(*large(seed)).coef.tolist()


def test_the_result_does_not_depend_on_the_threads():
    with threadpool_limits(1):
        alone = coefficients(0)
    assert coefficients(0) == alone


def test_fits_in_several_threads_are_right_and_leave_blas_as_found():
    before = threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(coefficients, range(12)))
    for seed in (0, 11):
        x, y = large(seed)
        assert results[seed] == pytest.approx(np.linalg.lstsq(np.column_stack((np.ones(len(y)), x)), y)[0], rel=1e-8)
    assert threadpool_info() == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_array_fits_finish_after_a_fork():
    expected = coefficients(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(coefficients, (3,)).get(timeout=60) == expected


def test_memory_does_not_grow_with_the_rows():
    x = np.random.default_rng(4).normal(size=(200_000, 50))
    tracemalloc.start()
    with threadpool_limits(2):
        suora.fit(x[:, 1:], x[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


def test_a_fit_on_arrays_loads_no_heavy_library():
    script = (
        "import sys, suora; suora.fit([1, 2, 3], [1, 3, 4]).p_value;"
        "print({'polars', 'matplotlib', 'pandas', 'lark', 'sklearn', 'scipy.stats'} & set(sys.modules))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "set()\n"
    )


def test_a_column_called_intercept_is_told_apart():
    table = TABLE.rename(columns={"a": "Intercept"})
    for fit in suora.fit("y ~ Intercept", table), suora.fit(table[["Intercept"]], Y):
        assert fit.names == ("Intercept", "`Intercept`")


def test_predicting_from_a_file_passes_on_the_reader_s_doubts(tmp_path):
    (tmp_path / "new.csv").write_text("g,x\nNA,1\nEU,2\n")
    fit = suora.fit("y ~ x + g", {"g": ["NA", "EU"] * 3, "x": [1, 2, 3, 5, 8, 9], "y": [1, 3, 2, 6, 7, 9]})
    with pytest.warns(suora.SuoraWarning, match="NA"):
        assert len(fit.predict(tmp_path / "new.csv")) == 2


def test_one_gap_or_infinity_among_many_rows_is_found():
    x, y = np.random.default_rng(5).normal(size=(2, 250_000))
    fit = suora.fit(
        "y ~ x + g",
        {"x": with_value(x, 7, np.nan), "y": y, "g": np.where(np.arange(250_000) == 7, "c", np.where(x > 0, "a", "b"))},
    )
    columns = np.delete(np.column_stack((np.ones(250_000), x, x <= 0)), 7, axis=0)
    assert fit.coef == pytest.approx(np.linalg.lstsq(columns, np.delete(y, 7))[0], rel=1e-8)
    assert fit.n_dropped == 1
    with pytest.raises(suora.SuoraError, match="'x' is infinite at row 7"):
        suora.fit("y ~ x", {"x": with_value(x, 7, np.inf), "y": y})
