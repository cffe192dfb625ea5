"""Dask arrays on a cluster of processes. `python -m benchmarks.dask_arrays` prints the bytes that a partition sends."""

import os
import pickle
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import suora
from benchmarks.data import realistic
from benchmarks.harness import Race
from suora.data.opening import open_arrays
from suora.design.arrays import ArrayDesign

N, P, PARTITIONS = 10_000_000, 20, 40


@contextmanager
def cluster():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 40}
    # A cluster leaves its workers' settings in the environment, where they would slow the processes of later races.
    with patch.dict(os.environ), LocalCluster(n_workers=2, **settings) as workers, Client(workers) as client:
        yield client


def held(client):
    """X and y in the workers' memory."""
    x, y = realistic(N // PARTITIONS, P)

    def resampled(number):
        rows = np.random.default_rng(number).integers(0, len(y), len(y))
        return x[rows], y[rows]

    source = client.scatter(resampled, broadcast=True)
    pairs = [client.submit(lambda make, number: make(number), source, number) for number in range(PARTITIONS)]
    arrays = [
        da.concatenate(
            [da.from_delayed(client.submit(lambda pair, at: pair[at], pair, at), like.shape, float) for pair in pairs]
        ).persist()
        for at, like in enumerate((x, y))
    ]
    wait(arrays)
    return arrays


def races():
    with cluster() as client:
        x, y = held(client)
        # The peer fits no intercept, so it has one column less to do.
        peers = {"dask.array.linalg.lstsq": lambda: da.linalg.lstsq(x, y)[0].compute()}
        yield Race("Dask array 1e7×20, two worker processes", lambda: suora.fit(x, y), peers, target=3)


def moments(splits, arrays):
    return ArrayDesign(intercept=True).learn(arrays).moments(splits)


def main():
    x, y = realistic(N // PARTITIONS, P)
    print(f"A partition holds {x.nbytes + y.nbytes:,} bytes.")
    for precision, splits in (("plain", 0), ("extended", 2)):
        sent = open_arrays(x, y).subtotal(partial(moments, splits), "partition 0")
        print(f"In {precision} precision it sends {len(pickle.dumps(sent)):,} bytes.")


if __name__ == "__main__":
    main()
