"""Residuals and influence, row by row."""

import json

import numpy as np
import pytest

import suora
from designs import FORMULAS, close, frame, in_batches, peer, repeated, smf
from sources import TABLES
from suora import SuoraError, SuoraWarning

both = pytest.mark.parametrize("method", ["observations", "check"])


def influence(truth):
    rows = truth.get_influence()
    return np.column_stack(
        (
            *(truth.fittedvalues, truth.resid, rows.hat_matrix_diag, rows.resid_studentized_internal),
            *(rows.resid_studentized_external, rows.cooks_distance[0], rows.dffits[0], rows.resid_press),
        )
    )


@pytest.mark.parametrize("formula", FORMULAS)
def test_every_column_matches_statsmodels(formula):
    data = frame(n=120)
    assert suora.fit(formula, data).observations(data).to_numpy() == close(influence(peer(formula, data)))


def test_weights_act_as_scaled_rows_but_leave_residuals_plain():
    data = frame(n=60)
    roots = np.sqrt(data["w"].to_numpy())[:, None]
    scaled = data[["y", "a"]].assign(one=1) * roots
    expected = influence(smf.ols("y ~ 0 + one + a", scaled).fit())
    expected[:, [0, 1, 7]] /= roots
    assert suora.fit("y ~ a", data, weights="w").observations(data).to_numpy() == close(expected)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ firm + a"])
def test_a_counted_row_gets_the_figures_of_one_copy(formula):
    data = frame()
    copies, first = repeated(data), data["c"].cumsum() - data["c"]
    expected = suora.fit(formula, copies, weights="w").observations(copies).to_numpy()[first]
    assert suora.fit(formula, data, weights="w", counts="c").observations(data).to_numpy() == close(expected)


@pytest.mark.parametrize("source", TABLES)
def test_rows_left_out_keep_their_place_in_every_source(source, tmp_path):
    data = frame(n=40)[["y", "a", "g", "w", "firm"]]
    columns = data.to_dict("list")
    columns["a"][3], columns["w"][8], columns["firm"][20] = None, 0.0, None
    fit = suora.fit("y ~ g + a", columns, weights="w", cluster="firm")
    fit.save(tmp_path / "model.json")
    table = suora.load(tmp_path / "model.json").observations(TABLES[source](columns, tmp_path))
    truth = peer("y ~ g + a", data.drop([3, 8, 20]), "w")
    assert np.asarray(table["residual"]) == close(truth.resid.reindex(data.index))


def test_a_frames_index_is_kept_and_any_order_will_do():
    data = frame()
    fit, shuffled = suora.fit("y ~ a + g", data), data.sample(frac=1, random_state=0)
    assert fit.observations(shuffled).sort_index().to_numpy() == close(fit.observations(data))


def test_offsets_and_units_cost_no_digits():
    data = frame(n=100).assign(t=np.arange(100) % 31)
    far = data.assign(t=data["t"] + 1_700_000_000, y=data["y"] * 1e200)
    table = suora.fit("y ~ poly(t, 5)", far).observations(far).to_numpy()
    powers = data.assign(**{f"t{power}": (data["t"] / 15 - 1) ** power for power in range(1, 6)})
    assert table[:, 2:7] == close(influence(peer("y ~ t1 + t2 + t3 + t4 + t5", powers))[:, 2:7])


@pytest.mark.parametrize("name", ["filip", "longley", "pontius", "wampler1", "wampler2", "wampler5", "smls08"])
def test_hard_data_is_known_again(shared, name):
    case = next(case for case in json.loads((shared / "cases/nist.json").read_text()) if name in case["file"])
    path = shared / "cases" / case["file"]
    fit = suora.fit(case["formula"], path)
    table = fit.observations(path)
    assert table["leverage"].sum() == pytest.approx(fit.rank, rel=1e-8)
    assert (table["residual"] ** 2).sum() == pytest.approx(fit.sse, rel=1e-7)


def test_undefined_figures_are_nan():
    x, y = [8] * 4 + [19], [6.58, 5.76, 7.71, 8.84, 12.5]
    assert suora.fit(x, y).observations(x, y).row(4) == close([12.5, 0, 1, *[np.nan] * 5])
    line = suora.fit([1, 2, 4], [0.1, 0.2, 0.4]).observations([1, 2, 4], [0.1, 0.2, 0.4])
    assert line["residual"].to_list() == [0, 0, 0]
    assert line["std_residual"].is_nan().all()


def test_an_aliased_term_changes_nothing():
    data = frame(n=50).assign(twice=lambda data: 2 * data["a"])
    with pytest.warns(SuoraWarning):
        fit = suora.fit("y ~ a + twice + b", data)
    assert fit.observations(data).to_numpy() == close(influence(peer("y ~ a + b", data)))


@both
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-1],
        lambda data: data[:0],
        lambda data: frame(1),
        lambda data: data.assign(y=data["y"] + 0.001),
        lambda data: data.assign(y=data["y"].to_numpy()[::-1]),
        lambda data: data.assign(a=data["a"] + 0.01 * (data.index == 5)),
        lambda data: data.assign(w=1.0),
        # The residuals stay as they were, and only the leverages can tell.
        lambda data: data.assign(a=data["a"] + 1, y=data["y"] + peer("y ~ a", data, "w").params["a"]),
    ],
)
def test_other_rows_are_an_error(method, change):
    fit = suora.fit("y ~ a", frame(), weights="w")
    with pytest.raises(SuoraError, match="not the rows that were fitted"):
        getattr(fit, method)(change(frame()))


def test_one_changed_value_among_many_is_noticed():
    x, y = np.random.default_rng(0).standard_normal((2, 500_000))
    fit = suora.fit(x, y)
    y[77] += 0.1
    with pytest.raises(SuoraError, match="not the rows"):
        fit.observations(x, y)


@both
@pytest.mark.parametrize("role", ["weights", "counts"])
def test_values_given_to_fit_are_given_again(method, role):
    data = frame()
    given = {role: data["c"].to_numpy()}
    for first, second, rows in (
        ("y ~ a", data, [in_batches(data, 70)]),
        (data["a"], data["y"], [data["a"], data["y"]]),
    ):
        call = getattr(suora.fit(first, second, **given), method)
        with pytest.raises(SuoraError, match=f"Give {role}= again"):
            call(*rows)
        assert len(call(*rows, **given)) == (6 if method == "check" else 300)
