"""Cross-validation and the choice of a model, against fits of each fold made one by one."""

import json
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet, Ridge

import sources
import suora
from suora import SuoraError, SuoraWarning
from suora.cli import run


def rows(n=60, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 4)) + rng.normal(size=(n, 1)) + [0, 2000, 0, 0], columns=list("abcd"))
    table = table.assign(
        kind=rng.choice(list("pqr"), n), w=rng.uniform(0.5, 2, n), part=np.arange(n) % 4, shop=np.arange(n) // 12
    )
    return table.assign(y=2 * table["a"] - table["b"] + (table["kind"] == "q") + rng.normal(size=n))


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ a + b * kind", {}),
        ("y ~ a + poly(b, 3)", {"weights": "w"}),
        ("y ~ 0 + a + offset(c)", {"where": "d > -1"}),
        ("y ~ a + b + c", {"lasso": 0.1, "standardize": True}),
        ("y ~ a + b", {"constraints": "a + b = 0"}),
        ("y ~ scale(a) + ns(b, df=3)", {"ridge": 2}),
        ("y ~ a + I(2 * a) + b", {}),
        ("y ~ a | shop", {"weights": "w"}),
        ("y ~ a | b ~ c + d", {}),
        ("y ~ a", {"method": "qr"}),
    ],
)
def test_each_fold_is_scored_by_a_fit_to_the_others(formula, keywords):
    table = rows()
    with warnings.catch_warnings(action="ignore"):
        found = suora.cross_validate(formula, table, folds="part", **keywords)
        for part, held_out in table.query(keywords.get("where", "a == a")).groupby("part"):
            errors = held_out["y"] - suora.fit(formula, table[table["part"] != part], **keywords).predict(held_out)
            w = held_out["w"] if "weights" in keywords else np.ones(len(held_out))
            sse, spread = w @ errors**2, w @ (held_out["y"] - np.average(held_out["y"], weights=w)) ** 2
            expected = [
                part,
                len(w),
                sse,
                (sse / w.sum()) ** 0.5,
                np.average(errors.abs(), weights=w),
                1 - sse / spread,
            ]
            assert list(found.iloc[part]) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("source", sources.TABLES)
def test_folds_by_count_are_the_same_for_every_source(source, tmp_path):
    columns, formula = rows().to_dict("list"), "y ~ a + b + kind"
    columns["a"][7] = None
    complete = pd.DataFrame(columns).dropna()
    for call in (
        lambda data: suora.cross_validate(formula, data, folds=7, seed=3),
        lambda data: suora.select(formula, data, seed=3).table,
    ):
        found, expected = call(sources.TABLES[source](columns, tmp_path)), call(complete)
        for name in expected:
            assert np.asarray(found[name]) == pytest.approx(expected[name].to_numpy(), rel=1e-8)


def test_folds_are_even_and_seeded_and_may_hold_one_row():
    table = rows(53)
    first, second = (suora.cross_validate("y ~ a", table, seed=seed) for seed in (0, 1))
    assert (set(first["n"]), first["n"].sum()) == ({5, 6}, 53)
    assert first["sse"].sum() != second["sse"].sum()
    left_out = suora.fit("y ~ a", table).observations(table)["loo_residual"]
    assert sorted(suora.cross_validate(table[["a"]], table["y"], folds=53)["mae"]) == pytest.approx(
        sorted(left_out.abs())
    )


@pytest.mark.parametrize("keywords", [{}, {"ridge": 1}])
@pytest.mark.parametrize("level", ["a", "z"])
def test_a_level_of_one_fold_alone_is_left_out_of_its_score(level, keywords):
    table = rows()
    table.loc[[1, 5], "kind"] = level
    with pytest.warns(SuoraWarning, match="Fold 1 has 2 rows"):
        assert list(suora.cross_validate("y ~ a + kind", table, folds="part", **keywords)["n"]) == [15, 13, 15, 15]


@pytest.mark.parametrize("shape", [(60, 5), (16, 30)])
@pytest.mark.parametrize("method", ["lasso", "ridge", "elastic-net"])
def test_paths_are_scikit_learns(method, shape):
    rng, penalties = np.random.default_rng(0), [2, 0.5, 0.1, 0.03]
    x, part = rng.normal(size=shape) * rng.uniform(1, 9, shape[1]) + 5, np.arange(shape[0]) % 4
    y = x[:, 0] - x[:, 1] + rng.normal(size=shape[0])

    def predicted(penalty, train, test):
        peer = (
            Ridge(penalty)
            if method == "ridge"
            else ElasticNet(penalty, l1_ratio=1 if method == "lasso" else 0.5, tol=1e-13, max_iter=10**6)
        )
        scales = x[train].std(axis=0)
        return peer.fit(x[train] / scales, y[train]).predict(x[test] / scales)

    errors = np.array(
        [[np.mean((y[part == k] - predicted(each, part != k, part == k)) ** 2) for k in range(4)] for each in penalties]
    )
    chosen = suora.select(x, y, method, folds=part, penalties=penalties[::-1])
    assert chosen.table["cv_mse"].to_numpy() == pytest.approx(errors.mean(axis=1), rel=1e-7)
    assert chosen.table["cv_std_error"].to_numpy() == pytest.approx(errors.std(axis=1, ddof=1) / 2, rel=1e-6)
    assert chosen.best.predict(x) == pytest.approx(
        predicted(penalties[errors.mean(axis=1).argmin()], part >= 0, part >= 0), rel=1e-7
    )
    simplest = np.argmax(
        errors.mean(axis=1)
        <= min(zip(errors.mean(axis=1), errors.mean(axis=1) + errors.std(axis=1, ddof=1) / 2, strict=True))[1]
    )
    assert suora.select(x, y, method, folds=part, penalties=penalties, rule="1se").chosen == simplest


TERMS = ["a", "b", "b^2", "b^3", "I(a+c)", "c", "kind", "a:kind"]


def fit_of(terms, table):
    with warnings.catch_warnings(action="ignore"):
        return suora.fit(f"y ~ {' + '.join(terms) or 1}", table)


def candidates(method, table):
    def best(subsets):
        allowed = (each for each in subsets if "a:kind" not in each or {"a", "kind"} <= set(each))
        return min(allowed, key=lambda each: fit_of(each, table).sse)

    if method == "subsets":
        return [best(combinations(TERMS, size)) for size in range(len(TERMS) + 1)]
    steps = [[] if method == "forward" else TERMS]
    for _ in TERMS:
        others = (each for each in TERMS if (each in steps[-1]) == (method == "backward"))
        steps.append(best(sorted({*steps[-1]} ^ {each}, key=TERMS.index) for each in others))
    return sorted(steps, key=len)


@pytest.mark.parametrize("method", ["subsets", "forward", "backward"])
def test_searches_find_what_refitting_finds(method, monkeypatch):
    if method != "subsets":  # aliased terms tie, and steps part ways at a tie
        monkeypatch.setitem(globals(), "TERMS", [each for each in TERMS if each != "I(a+c)"])
    table, formula = rows(), f"y ~ {' + '.join(TERMS)}"
    with warnings.catch_warnings(action="ignore"):
        found = suora.select(formula, table, method, folds="part").table
    expected = [fit_of(terms, table) for terms in candidates(method, table)]
    assert list(found["sse"]) == pytest.approx([fit.sse for fit in expected], rel=1e-7)
    assert list(found["bic"][:6]) == pytest.approx([fit.bic for fit in expected[:6]], rel=1e-7)
    if method != "subsets":
        parts = [(table[table["part"] != k], table[table["part"] == k]) for k in range(4)]
        errors = [
            [fit_of(terms, train).score(test).sse for terms in candidates(method, train)] for train, test in parts
        ]
        assert list(found["cv_mse"]) == pytest.approx(np.sum(errors, axis=0) / 60, rel=1e-5)


@pytest.mark.parametrize("method", ["lasso", "subsets", "forward"])
def test_on_pure_noise_no_candidate_beats_the_mean(method):
    rng, tables = np.random.default_rng(0), []
    for _ in range(40):
        chosen = suora.select(
            rng.normal(size=(40, 8)),
            rng.normal(size=40),
            method,
            folds=5,
            **({"penalties": [9, 0.2, 0.1, 0.02]} if method == "lasso" else {}),
        )
        tables.append(chosen.table["cv_mse"].to_numpy())
    assert (np.mean(tables, axis=0)[1:] > np.mean(tables, axis=0)[0]).all()


@pytest.mark.parametrize("formula", ["y ~ a + b + c + d + kind", "y ~ a + b + c + d + kind | shop"])
@pytest.mark.parametrize("method", ["lasso", "ridge", "subsets"])
def test_the_best_fit_is_whole_and_claims_no_p_values(method, formula, tmp_path):
    table = rows()
    table.loc[3, "d"] = np.nan
    chosen = suora.select(formula, table, method, folds="part")
    chosen.best.save(tmp_path / "model.json")
    for best in chosen.best, suora.load(tmp_path / "model.json"):
        assert np.isnan([*best.p_value, best.f_p_value]).all()
        assert "chosen from the data" in str(best)
        assert best.observations(table)["residual"].isna().sum() == 1
        assert best.coef == pytest.approx(suora.fit(best.formula, table.dropna(), **best.penalty).coef)
    if method == "subsets":
        assert chosen.best.anova(type=1)["p_value"].isna().all()
    chosen.best.report(table, tmp_path / "report.html")
    errors, paths = chosen.plot().axes
    assert list(errors.lines[0].get_ydata()) == list(chosen.table["cv_mse"])
    assert len(paths.lines) == 6 + 1


def test_a_path_under_fixed_effects_is_that_of_each_fold():
    table, formula = rows(), "y ~ a + b + c | shop"
    expected = [
        suora.cross_validate(formula, table, lasso=each, standardize=True)["sse"].sum() / 60 for each in (0.5, 0.05)
    ]
    assert list(suora.select(formula, table, penalties=[0.5, 0.05]).table["cv_mse"]) == pytest.approx(expected)


def test_a_subset_of_arrays_predicts_from_all_their_columns():
    table = rows()
    x = table[list("abcd")].to_numpy()
    best = suora.select(x, table["y"], "subsets", criterion="bic").best
    assert list(best.coef) == pytest.approx([*fit_of("ab", table).coef, 0, 0])
    assert best.predict(x) == pytest.approx(fit_of("ab", table).predict(table))


def test_compare_ranks_by_cross_validation():
    table = rows()
    models = [("y ~ a", {}), ("y ~ a + b + kind", {}), ("y ~ a + b", {"ridge": 20})]
    found = suora.compare([suora.fit(formula, table, **own) for formula, own in models], data=table, folds=5).overview()
    expected = [
        (suora.cross_validate(formula, table, folds=5, **own)["sse"].sum() / 60) ** 0.5 for formula, own in models
    ]
    assert list(found["cv_rmse"]) == pytest.approx(expected)
    assert list(found["cv_rank"]) == list(np.argsort(np.argsort(expected)) + 1)


def test_the_command_line(tmp_path, capsys):
    rows().to_csv(path := str(tmp_path / "rows.csv"), index=False)

    def printed(*arguments):
        assert run([arguments[0], path, *arguments[1:], "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    found = printed(
        "select",
        "y ~ a + b + c",
        "--penalties",
        "1,0.01",
        "--plot",
        str(tmp_path / "path.png"),
        "--save",
        str(tmp_path / "m.json"),
    )
    assert [row["cv_mse"] for row in found["selection"]] == pytest.approx(
        list(suora.select("y ~ a + b + c", path, penalties=[1, 0.01]).table["cv_mse"])
    )
    assert suora.load(tmp_path / "m.json").method == "lasso"
    assert (tmp_path / "path.png").stat().st_size
    found = printed("fit", "y ~ a", "--holdout", "0.2", "--folds", "5")
    assert found["holdout"]["validation"]["sse"] == pytest.approx(found["cross_validation"][0]["sse"])
    assert [row["cv_rank"] for row in printed("compare", "y ~ a", "y ~ a + b", "--folds", "part")["overview"]] == [2, 1]
    assert printed("fit", "y ~ a + b", "--constraints", "a <= 1", "--lasso", "0.01")["terms"][1]["estimate"] == 1


@pytest.mark.parametrize(
    ("call", "keywords", "message"),
    [
        (suora.cross_validate, {"folds": 1}, "one fold"),
        (suora.cross_validate, {"folds": 61}, "more folds"),
        (suora.cross_validate, {"folds": "part", "where": "part == 1"}, "one fold"),
        (suora.cross_validate, {"folds": "prat"}, "Did you mean 'part'"),
        (suora.select, {"folds": 61}, "more folds"),
        (suora.select, {"penalties": [1, -1]}, "none negative"),
        (suora.select, {"method": "best"}, "unknown"),
        (suora.select, {"criterion": "bic"}, "takes no criterion"),
        (suora.select, {"method": "forward", "ridge": 1}, "takes no ridge"),
        (suora.select, {"cluster": "shop"}, "takes no cluster"),
    ],
)
def test_bad_input_is_named(call, keywords, message):
    with pytest.raises(SuoraError, match=message):
        call("y ~ a + b", rows(), **keywords)


def test_too_many_subsets_are_refused_with_advice():
    with pytest.raises(SuoraError, match="forward"):
        suora.select(np.random.default_rng(0).normal(size=(99, 26)), np.arange(99), "subsets")


def test_levels_that_no_fold_shares_are_one_warning_or_an_error():
    table = rows()
    with pytest.raises(SuoraError, match="cut across the levels"):
        suora.cross_validate("y ~ a | part", table, folds="part")
    table.loc[[0, 1], "kind"] = ["only here", "only there"]
    with pytest.warns(SuoraWarning, match="2 folds have 2 rows") as caught:
        suora.cross_validate("y ~ a + kind", table, folds="part")
    assert [warning.filename for warning in caught] == [__file__]
