"""Robust and clustered standard errors."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suora
from designs import FORMULAS, close, frame, in_batches, peer, repeated
from sources import ARRAYS
from suora import SuoraError, SuoraWarning

HC = ["HC0", "HC1", "HC2", "HC3"]
OPTIONS = [
    *({"vcov": vcov} for vcov in HC),
    {"vcov": "HAC", "lags": 5},
    {"cluster": "town"},
    {"cluster": ["town", "h"]},
]
each_option = pytest.mark.parametrize("options", OPTIONS, ids=str)
pytestmark = pytest.mark.filterwarnings("ignore:The two-way clustered")


def two_way(formula, data):
    """The sum of one-way covariances, each with its own correction."""
    crossed = data.groupby(["town", "h"]).ngroup()
    groupings = data["town"], data["h"].factorize()[0], crossed
    first, second, both = (peer(formula, data, cov_type="cluster", cov_kwds={"groups": g}) for g in groupings)
    return (first.cov_params() + second.cov_params() - both.cov_params()).to_numpy()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_covariances_match_statsmodels(formula, weights):
    data = frame(len(formula))
    theirs = [
        *({"cov_type": vcov} for vcov in HC),
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}},
        {"cov_type": "cluster", "cov_kwds": {"groups": data["town"]}},
    ]
    for options, keywords in zip(OPTIONS, theirs, strict=False):
        fit, truth = (
            suora.fit(formula, data, weights=weights, **options),
            peer(formula, data, weights, **keywords, use_t=True),
        )
        assert fit.cov == close(truth.cov_params())
        assert fit.conf_int() == close(truth.conf_int())
        if formula != "y ~ 0 + g + a":
            assert (fit.f_value, fit.f_p_value) == pytest.approx((truth.fvalue, truth.f_pvalue), rel=1e-6)


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), n=st.integers(12, 60), size=st.integers(1, 30), lags=st.integers(0, 11))
def test_newey_west_carries_across_batches_and_counts(seed, n, size, lags):
    data = frame(seed, n)
    keywords = {"cov_type": "HAC", "cov_kwds": {"maxlags": lags}}
    for counts, rows in ((None, data), ("c", repeated(data))):
        fit = suora.fit("y ~ a + b", in_batches(data, size), vcov="HAC", lags=lags, counts=counts)
        assert fit.cov == close(peer("y ~ a + b", rows, **keywords).cov_params())


def test_many_blocks_match_statsmodels():
    data = frame(n=70_000)
    for options, keywords in (
        ({"vcov": "HC3"}, {"cov_type": "HC3"}),
        ({"vcov": "HAC", "lags": 7}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 7}}),
        ({"cluster": "town"}, {"cov_type": "cluster", "cov_kwds": {"groups": data["town"]}}),
    ):
        assert suora.fit("y ~ a + b", data, **options).cov == close(peer("y ~ a + b", data, **keywords).cov_params())


def test_a_billion_copies_need_no_expansion():
    # Within long runs each window holds lags + 1 equal scores, so the variance is lags + 1 times HC0's.
    data = frame().assign(c=10**9)
    fit, plain = suora.fit("y ~ a", data, counts="c", vcov="HAC", lags=99), peer("y ~ a", data, cov_type="HC0")
    assert fit.cov * 1e9 == close(100 * plain.cov_params(), 1e-6)


@each_option
@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ firm + a"])
def test_counts_batches_and_rows_left_out_change_nothing(formula, options):
    data = frame()
    data.loc[::7, "a"], data.loc[::11, "w"], data.loc[::13, "c"] = np.nan, 0, 0
    data.loc[data["town"] == 3, "w"] = 0
    used = repeated(data[data["a"].notna() & (data["w"] > 0)])
    fit = suora.fit(formula, in_batches(data, 64), weights="w", counts="c", **options)
    truth = suora.fit(formula, used, weights="w", **options)
    assert fit.cov == close(truth.cov)
    assert (fit.df_test, fit.vcov) == (truth.df_test, truth.vcov)


@each_option
def test_an_aliased_term_changes_nothing(options):
    data = frame()
    with pytest.warns(SuoraWarning, match="aliased"):
        fit = suora.fit("y ~ a + twice + b", data.assign(twice=2 * data["a"]), **options)
    assert fit.std_error == close(np.insert(suora.fit("y ~ a + b", data, **options).std_error, 2, np.nan))


@pytest.mark.parametrize("options", OPTIONS[:-1], ids=str)
def test_offsets_and_units_cost_no_digits(options):
    data = frame().assign(t=np.arange(300) % 31)
    near = suora.fit("y ~ b + poly(t, 5)", data, **options)
    far = data.assign(t=data["t"] + 1_700_000_000, b=data["b"] * 1e-100, y=data["y"] * 1e180)
    fit = suora.fit("y ~ b + poly(t, 5)", far, **options)
    assert fit.t_value[[1, -1]] == pytest.approx(near.t_value[[1, -1]], rel=1e-7)
    assert fit.f_value == pytest.approx(near.f_value, rel=1e-7)


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("formula", ["y ~ g + a + b", "y ~ firm + a"])
def test_negative_eigenvalues_of_a_two_way_sum_are_zeroed(formula, unit):
    data = frame(1).assign(a=lambda data: data["a"] * unit)
    values, axes = np.linalg.eigh(two_way(formula, data))
    with pytest.warns(SuoraWarning, match="negative eigenvalues, which were set to zero. Treat"):
        fit = suora.fit(formula, data, cluster=["town", "h"])
    assert fit.std_error == pytest.approx(np.sqrt(axes**2 @ np.maximum(values, 0)), rel=1e-6)
    assert fit.df_test == 1


def test_a_two_way_sum_on_epoch_seconds_is_fixed_where_it_has_digits():
    data = frame(1)
    with pytest.warns(SuoraWarning, match="uncorrelated coordinates"):
        fit = suora.fit("y ~ g + a + b", data.assign(a=data["a"] + 1.7e9), cluster=["town", "h"])
    assert fit.std_error[3] == pytest.approx(
        suora.fit("y ~ g + a + b", data, cluster=["town", "h"]).std_error[3], rel=0.5
    )


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ a + firm"])
def test_a_row_of_leverage_one_leaves_the_other_terms_alone(formula):
    data = frame()
    data.loc[0, ["g", "firm"]] = "z"
    fit, without = suora.fit(formula, data, vcov="HC3"), suora.fit(formula, data[1:], vcov="HC3")
    assert fit.std_error[:-1] == close(without.std_error)
    assert fit.std_error[-1] > fit.sigma
    assert "1 row has a leverage of 1" in " ".join(fit.notes)


@pytest.mark.parametrize("options", [{"vcov": "HC3"}, {"cluster": "town"}], ids=str)
def test_fixed_effects_never_become_dense_rows(options):
    data = frame(n=40_000).assign(firm=np.arange(40_000) % 400)
    tracemalloc.start()
    fit = suora.fit("y ~ a + C(firm)", data, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 400 * 8 / 4
    # By Frisch, Waugh and Lovell, the slope's scores are those of the data less each firm's means.
    a, y = ((data[name] - data.groupby("firm")[name].transform("mean")) for name in ("a", "y"))
    scores = a * (y - a * (a @ y) / (a @ a)) / (a @ a)
    if "vcov" in options:
        variance = ((scores / (0.99 - a**2 / (a @ a))) ** 2).sum()
    else:
        variance = (scores.groupby(data["town"]).sum() ** 2).sum() * 50 / 49 * 39_999 / (40_000 - 401)
    assert fit.std_error[1] == pytest.approx(variance**0.5, rel=1e-8)


@pytest.mark.parametrize("kind", ARRAYS)
def test_every_kind_of_array(kind):
    data = frame()
    x, y, w, c, town = (ARRAYS[kind](data[key].to_numpy().copy()) for key in (["a", "b"], "y", "w", "c", "town"))
    for options in OPTIONS[2:-1]:
        fit = suora.fit(x, y, weights=w, counts=c, **({"cluster": town} if "cluster" in options else options))
        assert fit.cov == close(suora.fit("y ~ a + b", repeated(data), weights="w", **options).cov)


@each_option
def test_exact_fits_have_no_tests(options):
    data = frame()
    fit = suora.fit("y ~ a", data.assign(y=2 * data["a"]), **options)
    assert not fit.std_error.any()
    assert np.isnan([*fit.p_value, fit.f_value]).all()


def test_too_few_clusters_for_the_models_f():
    fit = suora.fit("y ~ a + b + w", frame(), cluster="g")
    assert np.isnan(fit.f_value)
    assert np.isfinite(fit.test("a = 0, b = 0").f_value)
    assert "too few clusters" in " ".join(fit.notes)


@pytest.mark.parametrize(("formula", "cluster"), [("y ~ g", "g"), ("y ~ firm", "firm"), ("y ~ 0 + g", ["g", "g"])])
def test_scores_that_cancel_give_no_standard_error(formula, cluster):
    with pytest.warns(SuoraWarning, match="are undefined: the residuals that bear on them cancel"):
        fit = suora.fit(formula, frame(), cluster=cluster)
    assert np.isnan([*fit.std_error, *fit.p_value, fit.f_value, fit.test(fit.names[1]).f_value]).all()
    assert fit.anova()["f_value"].isna().all()


def test_a_saved_fit_keeps_its_errors(tmp_path):
    fit = suora.fit("y ~ a + b", frame(), cluster="town")
    fit.save(tmp_path / "model.json")
    assert suora.load(tmp_path / "model.json").test("a = b") == fit.test("a = b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "one"}, "Column 'one' puts every row used in one cluster"),
        ({"cluster": ["town", "one"]}, "Column 'one' puts"),
        ({"cluster": np.zeros(300)}, "at least two clusters"),
        ({"vcov": "HAC", "lags": 300}, "lags=300 reaches past the 300 rows"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(SuoraError, match=message):
        suora.fit("y ~ a", frame().assign(one="x"), **options)


@pytest.mark.parametrize("errors", ["classical", "HC3", "HAC", "cluster"])
def test_95_percent_intervals_cover_95_percent(errors):
    rng, n, runs, covered = np.random.default_rng(3), 2000, 500, 0
    groups = np.arange(n) // 8
    options = {"cluster": groups} if errors == "cluster" else {"vcov": errors, "lags": 16 if errors == "HAC" else None}
    for _ in range(runs):
        x, noise = rng.standard_normal((2, n))
        if errors == "HC3":
            noise *= np.abs(x)
        elif errors == "HAC":
            x, noise = x + np.roll(x, 1), noise + np.roll(noise, 1)
        elif errors == "cluster":
            x, noise = (values + rng.standard_normal(n // 8)[groups] for values in (x, noise))
        low, high = suora.fit(x, 1 + 2 * x + noise, **options).conf_int()[1]
        covered += low < 2 < high
    assert covered / runs == pytest.approx(0.95, abs=3 * (0.95 * 0.05 / runs) ** 0.5)
