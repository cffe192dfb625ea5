"""Dask, beyond what the contract asks of every source: uneven partitions, and a real cluster of processes."""

import json
import os
import socket

import numpy as np
import pytest

import exact
import suora
from sources import csv_file, csv_glob
from suora import SuoraError
from suora.cli import run

dask, da, dd = map(pytest.importorskip, ("dask", "dask.array", "dask.dataframe"))
distributed, pd = map(pytest.importorskip, ("distributed", "pandas"))

pytestmark = pytest.mark.xdist_group("cluster")

N = 600
_rng = np.random.default_rng(0)
X = _rng.standard_normal((N, 3)) + [0, 1e6, -40]  # noqa: RUF005
Y, W = X @ [1, 2, 3] + _rng.standard_normal(N), _rng.integers(0, 4, N)
FRAME = pd.DataFrame(X, columns=list("abc"), index=range(1000, 1000 + N)).assign(y=Y, w=W, firm=np.arange(N) % 11)
TRUTH, WEIGHTED = (exact.least_squares([[1] * N, *X.T], Y, weights) for weights in (None, W))
FORMULA = "y ~ a + b + c"


def assert_exact(fit, truth=TRUTH):
    assert exact.correct_digits(fit.coef, truth) >= 10
    assert fit.std_error == pytest.approx(truth.std_error, rel=1e-9)


def frame(count=9):
    return dd.from_pandas(FRAME, npartitions=count)


@pytest.mark.parametrize(
    "x",
    [
        lambda: da.from_array(X, ((0, 1, 0, 299, 300, 0), (1, 2))),
        lambda: frame()[["a", "b", "c"]].values,
        lambda: frame()[["a", "b", "c"]],
    ],
    ids=["empty chunks", "unknown chunks", "frame"],
)
@pytest.mark.parametrize(
    "column",
    [
        lambda name: frame()[name],
        lambda name: frame(4)[name].values,
        lambda name: da.from_array(FRAME[name].to_numpy(), 77),
        lambda name: FRAME[name],
        lambda name: FRAME[name].tolist(),
    ],
    ids=["series", "unknown chunks", "array", "pandas", "list"],
)
def test_x_y_and_weights_may_be_cut_differently(x, column):
    x = x()
    chunks = str(getattr(x, "chunks", None))
    assert_exact(suora.fit(x, column("y"), weights=column("w")), WEIGHTED)
    assert_exact(suora.fit(FORMULA, frame(), weights=column("w")), WEIGHTED)
    assert str(getattr(x, "chunks", None)) == chunks


def test_as_many_partitions_of_other_lengths_are_never_paired_wrongly():
    y = dd.from_map(FRAME["y"].iloc.__getitem__, [slice(0, 100), slice(100, N)])
    with pytest.raises(SuoraError, match=r"partition \d: y has \d00 rows where the data has 300"):
        suora.fit(frame(2)[["a", "b", "c"]], y)


def test_the_answer_does_not_depend_on_the_scheduler():
    fits = []
    for scheduler in ("synchronous", "threads"):
        with dask.config.set(scheduler=scheduler):
            fits.append(suora.fit(FORMULA, frame(70)))
    assert fits[0].coef.tolist() == fits[1].coef.tolist()
    assert_exact(fits[0])


def test_only_the_columns_in_use_are_read():
    asked = set()

    def read(span, columns=None):
        asked.update(columns or FRAME.columns)
        return FRAME.iloc[span][columns or FRAME.columns]

    data = dd.from_map(read, [slice(0, 100), slice(100, N)], meta=FRAME[:0])
    suora.fit("y ~ a", data, weights="w").predict(data).compute()
    assert asked == {"y", "a", "w"}


def test_predictions_are_lazy_and_keep_the_index():
    reads = []

    def read(span):
        reads.append(span)
        return FRAME.iloc[span]

    data, fit = dd.from_map(read, [slice(0, 100), slice(100, N)], meta=FRAME[:0]), suora.fit(FORMULA, FRAME)
    fitted, interval = fit.predict(data), fit.predict_interval(data, "confidence")
    with pytest.raises(SuoraError, match="no column 'c'"):
        fit.predict(data[["a", "b"]])
    assert not reads
    assert data.assign(fitted=fitted).compute()["fitted"].tolist() == pytest.approx(TRUTH.coef[0] + X @ TRUTH.coef[1:])
    pd.testing.assert_frame_equal(interval.compute(), fit.predict_interval(FRAME, "confidence"))


def test_intervals_of_an_array_are_a_lazy_frame():
    fit = suora.fit(X, Y)
    interval = fit.predict_interval(da.from_array(X, (250, 2)))
    assert list(interval.columns) == ["fitted", "lower", "upper"]
    assert interval.compute().to_numpy() == pytest.approx(fit.predict_interval(X).to_numpy(), rel=1e-14)


def test_a_partition_of_another_type_is_named():
    parts = [pd.DataFrame({"x": x, "y": [1, 2]}) for x in ([1, 2], [3, 4], ["a", "b"])]
    with pytest.raises(SuoraError, match="'x' holds text in partition 2, but numbers in partition 0"):
        suora.fit("y ~ x", dd.from_map(lambda at: parts[at], range(3), meta=parts[0][:0], enforce_metadata=False))


def test_other_collections_are_refused():
    with pytest.raises(SuoraError, match="Make it a Dask data frame or array"):
        suora.fit("y ~ x", pytest.importorskip("dask.bag").from_sequence([{"x": 1, "y": 2}]))
    with pytest.raises(SuoraError, match="no named columns"):
        suora.fit("y ~ x", da.from_array(X))


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


def remote_frame():
    """A frame whose partitions fail if they are made in this process, or sent to it."""
    home, rows = os.getpid(), FRAME

    def away(value):
        assert os.getpid() != home, "rows reached the client"
        return value

    class Watched(float):
        def __reduce__(self):
            return away, (float(self),)

    def make(span):
        part = away(rows.iloc[span])
        return part.assign(a=np.array([Watched(value) for value in part["a"]], dtype=object))

    return dd.from_map(make, [slice(start, start + 60) for start in range(0, N, 60)], meta=FRAME[:0])


@pytest.mark.parametrize(
    "keywords",
    [{}, {"vcov": "HC3"}, {"cluster": "firm"}, {"vcov": "HAC", "lags": 3}, {"positive": True}],
    ids=str,
)
def test_rows_stay_on_the_workers(client, keywords):
    with dask.config.set({"dataframe.convert-string": False}):
        fit = suora.fit(FORMULA, remote_frame(), **keywords)
        assert fit.score(remote_frame()).sse == pytest.approx(TRUTH.sse, rel=1e-7)
        assert fit.predict(remote_frame()).mean().compute() == pytest.approx(Y.mean(), rel=1e-12)
    assert fit.coef == pytest.approx(TRUTH.coef, rel=1e-7)
    assert fit.std_error == pytest.approx(suora.fit(FORMULA, FRAME, **keywords).std_error, rel=1e-9)


def test_a_textbook_method_fetches_the_rows(client):
    truth = exact.least_squares([[1] * N, X[:, 0]], W)
    assert suora.fit("w ~ a", frame(), method="qr").coef == pytest.approx(truth.coef, rel=1e-10)
    with (
        dask.config.set({"dataframe.convert-string": False}),
        pytest.raises(AssertionError, match="reached the client"),
    ):
        suora.fit(FORMULA, remote_frame(), method="qr")


def test_a_workers_error_arrives_as_itself(client):
    holed = X.copy()
    holed[555, 1] = np.nan
    with pytest.raises(SuoraError, match=r"^In partition 5: Column 1 \(x1\) of X is NaN at row 555"):
        suora.fit(da.from_array(holed, 100), Y)
    with pytest.raises(SuoraError, match=r"^In partition 1: Column 'a' is infinite at row 1305\."):
        suora.fit(FORMULA, dd.from_pandas(FRAME.replace(X[305, 0], np.inf), npartitions=2))


def test_the_command_line_fits_files_on_a_cluster(cluster, tmp_path, capsys):
    columns = {**FRAME.to_dict("list"), "g": [None] * 30 + ["v", "u"] * 285}
    arguments = ["fit", csv_glob(columns, tmp_path), "y ~ . - firm", "--weights", "w", "--json"]
    assert run([*arguments, "--scheduler", cluster.scheduler_address]) == 0
    result = json.loads(capsys.readouterr().out)
    truth = exact.least_squares([[1] * 570, *X[30:].T, [1, 0] * 285], Y[30:], W[30:])
    assert [term["estimate"] for term in result["terms"]] == pytest.approx(truth.coef, rel=1e-10)
    assert result["overview"]["n_dropped"] == 30

    csv_file({**columns, "extra": Y}, tmp_path, "part-99.csv")
    assert run([*arguments, "--scheduler", cluster.scheduler_address]) == 1
    assert "part-99.csv" in capsys.readouterr().err


def test_an_absent_scheduler_is_an_error(coffee, capsys, monkeypatch):
    monkeypatch.setattr("suora.data.dask._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert run(["fit", coffee, "backspaces ~ coffee", "--scheduler", address]) == 1
    assert f"No Dask scheduler answers at '{address}'" in capsys.readouterr().err


def test_a_worker_lost_in_mid_fit_changes_nothing(client, tmp_path):
    rows, spans, died = FRAME, [slice(start, start + 30) for start in range(0, N, 30)], tmp_path / "died"

    def make(span, fatal):
        if span.start == fatal and not died.exists():
            died.touch()
            os._exit(1)
        return rows.iloc[span]

    calm, struck = (suora.fit(FORMULA, dd.from_map(make, spans, args=[row], meta=FRAME[:0])) for row in (-1, 300))
    assert died.exists()
    assert (struck.n, struck.coef.tolist()) == (N, calm.coef.tolist())
    assert_exact(struck)
