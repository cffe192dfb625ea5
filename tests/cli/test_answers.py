"""A designed experiment and a calibration, from a file to the answer, and the pictures of both."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import suora
from suora.cli import run

RNG = np.random.default_rng(1)
TRIAL = pd.DataFrame({"feed": list("ab") * 24, "dose": np.arange(48) // 2 % 3, "x": RNG.uniform(1, 9, 48).round(1)})
TRIAL["y"] = (10 + TRIAL.dose * (1 + (TRIAL.feed == "b")) + np.log(TRIAL.x) + RNG.normal(size=48)).round(2)
CELLS = TRIAL.groupby(["feed", "dose"]).y.mean()


@pytest.fixture
def said(write, capsys):
    TRIAL.to_csv("a.csv", index=False)

    def output(*arguments):
        assert run(arguments) == 0, capsys.readouterr().err
        text = capsys.readouterr().out
        return json.loads(text) if "--json" in arguments else text

    return output


def column(records, name):
    return [record[name] for record in records]


def test_an_experiment(said):
    command = ("fit", "a.csv", "y ~ feed * C(dose)", "--anova", "--means", "dose", "--pairwise", "dose", "--by", "feed")
    found = said(*command, "--json", "--save", "m.json", "--plot", "m.png", "--plot-kind", "means")
    assert column(found["means"], "estimate") == pytest.approx(CELLS.tolist())
    assert found["pairwise"][3]["estimate"] == pytest.approx(CELLS["b", 1] - CELLS["b", 0])
    assert sum(column(found["anova"], "sum_sq")) == pytest.approx(47 * TRIAL.y.var())
    assert all(words in said(*command) for words in ("Analysis of variance", "marginal means of y", "2 - 1", "tukey"))
    shown = said("show", "m.json", "--anova", "--estimate", "dose[2] - dose[1]", "--test", "feed[b] = 0", "--json")
    assert shown["anova"] == found["anova"]
    assert shown["estimates"][0]["estimate"] == pytest.approx(CELLS["a", 2] - CELLS["a", 1])
    assert said("show", "m.json") == said("fit", "a.csv", "y ~ feed * C(dose)")


def test_groups_conditions_and_observations(said):
    rows = TRIAL[TRIAL.feed == "b"]
    slope, intercept = np.polyfit(rows.x, rows.y, 1)
    assert column(said("fit", "a.csv", "y ~ x", "--by", "feed", "--json")["terms"], "estimate")[2:] == pytest.approx(
        [intercept, slope]
    )
    assert f"{slope:.6g}" in said("fit", "a.csv", "y ~ x", "--by", "feed")
    said("fit", "a.csv", "y ~ x", "--where", "feed == 'b'", "--observations", "rows.csv", "--slopes", "x")
    table = pd.read_csv("rows.csv")
    assert table[list(TRIAL)].equals(TRIAL)
    assert table.residual.dropna().tolist() == pytest.approx((rows.y - intercept - slope * rows.x).tolist())
    assert run(["fit", "a.csv", "y ~ x", "--observations", "a.csv"]) == 1
    assert run(["fit", "a.csv", "y ~ x", "--by", "feed", "--save", "m.json"]) == 2


def test_compare(said):
    formulas = "y ~ x", "y ~ x + C(dose)"
    small, large = said("compare", "a.csv", *formulas, "--json")["overview"]
    assert large["f_value"] == pytest.approx((small["sse"] - large["sse"]) / 2 / (large["sse"] / 44))
    for form, mark in ("text", "(2)"), ("markdown", "| Term"), ("latex", "tabular"), ("html", "<table"):
        assert mark in said("compare", "a.csv", *formulas, "--format", form)


@pytest.mark.parametrize("model", [("`Peak area` ~ conc", "--weights", "1/conc^2"), ("log(`Peak area`) ~ log(conc)",)])
def test_a_calibration_from_a_spreadsheet_export(said, write, model):
    standards = [(x, f"{100 * x * (1 + RNG.normal() / 100):.2f}".replace(".", ",")) for x in (1, 2, 5, 10, 20, 50) * 2]
    said("fit", write(["conc", "Peak area"], standards, ";", "s.csv"), *model, "--save", "m.json")
    samples = write(["Sample", "Peak area"], [("A", "300,5"), ("B", ""), ("C", "4000")], ";", "u.csv")
    table = pd.read_csv(io.StringIO(said("predict", "m.json", samples, "--inverse")), sep=";", decimal=",")
    assert table.estimate.tolist() == pytest.approx([3.005, np.nan, 40], rel=0.02, nan_ok=True)
    assert ((table.upper - table.lower) / table.estimate).dropna().between(0.01, 0.1).all()
    back = pd.read_csv(io.StringIO(said("predict", "m.json", "s.csv", "--original-scale")), sep=";", decimal=",")
    assert back.fitted.tolist() == pytest.approx(back["Peak area"].tolist(), rel=0.05)


def test_the_picture_of_means():
    ax = suora.fit("y ~ feed * C(dose)", TRIAL).plot(TRIAL, "means").axes[0]
    assert np.concatenate([line.get_ydata() for line in ax.lines]) == pytest.approx(CELLS.tolist())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["feed = a", "feed = b"]


def test_the_picture_of_effects_on_the_original_scale():
    fit = suora.fit("log(y) ~ feed * ns(x, df=3) + dose", TRIAL)
    x, y = fit.plot(TRIAL, "effects", terms="x", original_scale=True).axes[0].lines[1].get_data()
    assert y == pytest.approx(np.exp(fit.predict(pd.DataFrame({"x": x, "feed": "b", "dose": 1}))))
    assert len(fit.plot(TRIAL, "effects").axes) == 3


@pytest.mark.parametrize(
    ("formula", "leads"),
    [
        ("y ~ x * dose", True),
        ("y ~ feed * C(dose)", True),
        ("log(y) ~ x", True),
        ("y ~ bs(x, df=4)", True),
        ("y ~ x + feed", False),
    ],
)
def test_the_report_leads_with_predictions_where_coefficients_cannot_be_read(formula, leads, tmp_path):
    suora.fit(formula, TRIAL).report(TRIAL, tmp_path / "r.html")
    assert ((tmp_path / "r.html").read_text("utf-8").split('<figure class="')[1].startswith("effects")) == leads
