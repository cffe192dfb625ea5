"""Saved models: whole round trips, every released format, and damage."""

import hashlib
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import exact
import suora

MODELS = Path(__file__).parents[1] / "saved_models"
INDEX = np.arange(60)
TABLE = pd.DataFrame(
    {
        "year": 1990 + INDEX % 31,
        "a b": INDEX * 7 % 11 + 1.0,
        "g": list("pqr") * 20,
        "firm": INDEX % 10,
        "w": 1 + INDEX % 4,
    }
).assign(
    y=lambda table: table["year"] % 13 + table["a b"] / 2 + INDEX * INDEX % 17 / 4, twice=lambda table: 2 * table["a b"]
)
X = TABLE[["year", "a b"]].to_numpy()
FITS = {
    "formula": lambda: suora.fit(
        "y ~ poly(year, 2) + scale(`a b`) * C(g, ref='q') + log(`a b`) + twice", TABLE, weights="w", cluster="firm"
    ),
    "arrays": lambda: suora.fit(X, TABLE["y"], intercept=False),
    "frame": lambda: suora.fit(TABLE[["year", "a b"]], TABLE["y"], vcov="HC3"),
    "no intercept": lambda: suora.fit("y ~ 0 + g + g:year", TABLE, counts="w"),
    "ridge": lambda: suora.fit("y ~ year + g", TABLE, ridge=2),
    "closed form": lambda: suora.fit("y ~ year", TABLE, method="closed-form"),
}
pytestmark = pytest.mark.filterwarnings("ignore::suora.SuoraWarning")


@pytest.mark.parametrize("name", FITS)
def test_a_model_comes_back_whole(name, tmp_path):
    fit, rows = FITS[name](), X if name == "arrays" else TABLE
    fit.save(tmp_path / "model.json")
    loaded = suora.load(tmp_path / "model.json")
    assert str(loaded) == str(fit)
    assert loaded.aliased == fit.aliased
    np.testing.assert_allclose(loaded.cov, fit.cov, rtol=1e-12)
    np.testing.assert_allclose(
        np.asarray(loaded.predict_interval(rows)), np.asarray(fit.predict_interval(rows)), rtol=1e-12
    )


def test_format_version_1_opens():
    fit = suora.load(MODELS / "version-1-formula.json")
    peer = smf.wls(
        "y ~ I(year - 2005) + I((year - 2005)**2) + Q('a b') * g + np.log(Q('a b'))", TABLE, weights=TABLE["w"]
    ).fit(cov_type="cluster", cov_kwds={"groups": TABLE["firm"]}, use_t=True)
    band = fit.predict_interval(TABLE, kind="confidence")
    assert band["fitted"].to_numpy() == pytest.approx(peer.fittedvalues.to_numpy(), rel=1e-9)
    margins = scipy.stats.t.ppf(0.975, 9) * peer.get_prediction().se_mean
    assert (band["upper"] - band["fitted"]).to_numpy() == pytest.approx(margins, rel=1e-8)
    assert (fit["year^2"], fit.std_error[2], fit.r2) == pytest.approx(
        (peer.params.iloc[4], peer.bse.iloc[4], peer.rsquared)
    )
    assert list(fit.aliased) == ["twice"]

    fit, coef = suora.load(MODELS / "version-1-arrays.json"), np.linalg.lstsq(X, TABLE["y"])[0]
    assert fit.coef == pytest.approx(coef, rel=1e-9)
    assert fit.predict(X) == pytest.approx(X @ coef, rel=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "not a saved suora model"),
        (lambda text: "[" * 100_000, "not a saved suora model"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.* Upgrade"),
        (lambda text: text.replace('"n": 60', '"n": 61'), "checksum"),
    ],
)
def test_damage_is_refused(change, message, tmp_path):
    (tmp_path / "model.json").write_text(change((MODELS / "version-1-formula.json").read_text()))
    with pytest.raises(suora.SuoraError, match=message):
        suora.load(tmp_path / "model.json")


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        if not isinstance(key, int) or key < 2:
            yield from places(child)


STRAYS = [
    None,
    True,
    -1,
    0,
    1,
    3,
    10**30,
    10**400,
    0.5,
    1e308,
    "",
    "y ~ __import__('os')",
    [],
    [[]],
    [1],
    ["x"],
    {},
    "gone",
]


@settings(max_examples=1000)
@given(file=st.sampled_from(sorted(MODELS.iterdir())), place=st.integers(0, 10**6), stray=st.sampled_from(STRAYS))
def test_any_file_gives_a_fit_or_a_suora_error(tmp_path_factory, file, place, stray):
    """The checksum is made to match, so that the checks behind it are the ones tried."""
    document = json.loads(file.read_text())
    choices = list(places(document["model"]))
    node, key = choices[place % len(choices)]
    node[key] = stray
    if stray == "gone":
        del node[key]
    canonical = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
    document["sha256"] = hashlib.sha256(canonical.encode()).hexdigest()
    path = tmp_path_factory.getbasetemp() / "stray.json"
    path.write_text(json.dumps(document))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            fit = suora.load(path)
            outcome = str(fit), len(fit.predict(rows := X if "arrays" in file.name else TABLE))
            fit.predict_interval(rows)
            fit.fixed_effects()
        except suora.SuoraError as error:
            outcome = str(error), 60
    assert outcome[0]
    assert outcome[1] == 60


def heavy_row_fit():
    return suora.fit("y ~ year", TABLE.assign(year=np.where(INDEX, TABLE["year"], 1e9)), vcov="HC3")


def test_format_version_2_opens_and_is_written_only_where_needed(tmp_path):
    """It holds robust standard errors that the covariance, rounded to float64, cannot give back."""
    expected = exact.robust_std_errors([[1] * 60, np.where(INDEX, TABLE["year"], 1e9)], TABLE["y"], vcov="HC3")
    assert suora.load(MODELS / "version-2.json").std_error == pytest.approx(expected, rel=1e-7, abs=0)
    for make, version in (heavy_row_fit, 2), (FITS["frame"], 1):
        make().save(tmp_path / "model.json")
        assert json.loads((tmp_path / "model.json").read_text())["version"] == version
        assert suora.load(tmp_path / "model.json").std_error == pytest.approx(make().std_error, rel=1e-9, abs=0)


def two_stage():
    stage = TABLE.assign(year=smf.ols("year ~ w + Q('a b') + C(firm)", TABLE).fit().fittedvalues)
    return smf.ols("y ~ year + Q('a b') + C(firm)", stage).fit()


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        (
            "spline",
            lambda: smf.wls(
                "y ~ bs(year, df=4) + g", TABLE.query("w > 1"), weights=1 / TABLE.query("w > 1")["w"]
            ).fit(),
        ),
        ("effects", lambda: smf.ols("y ~ year + Q('a b') + C(firm) + g", TABLE).fit()),
        ("instruments", two_stage),
        ("constraints", lambda: smf.ols("y ~ I(year - Q('a b'))", TABLE).fit()),
    ],
)
def test_each_feature_of_format_version_2_opens(name, peer):
    rows = TABLE.query("w > 1")
    assert suora.load(MODELS / f"version-2-{name}.json").predict(rows) == pytest.approx(peer().predict(rows), rel=1e-9)


def test_a_lasso_of_format_version_2_opens():
    fit, peer = suora.load(MODELS / "version-2-lasso.json"), Lasso(2, tol=1e-14).fit(X, TABLE["y"])
    assert fit.coef == pytest.approx([peer.intercept_, *peer.coef_], rel=1e-9)
    assert fit.penalty == {"lasso": 2}
