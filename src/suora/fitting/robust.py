"""The robust covariance that a fit's keywords ask for."""

from collections.abc import Iterator, Sequence

from suora.fitting.options import Options
from suora.inference.meat import ClusterSums
from suora.inference.sandwich import require_enough_clusters, require_enough_rows, sandwich
from suora.numerics.design_matrix import AnotherPass
from suora.numerics.moments import Moments
from suora.numerics.solution import Covariance, Solution


def robust_covariance(
    moments: Moments,
    another_pass: AnotherPass,
    solution: Solution,
    n_dense: int,
    names: Sequence[str],
    options: Options,
    clusters: tuple[str, ...],
    scores: ClusterSums | None = None,
) -> tuple[Covariance, Iterator[str]]:
    """With its notes. `clusters` are the columns of any groupings."""
    vcov, lags = options.vcov, options.lags
    require_enough_rows(solution.counts.n, lags)
    found = sandwich(moments, another_pass, solution, n_dense, vcov, lags, bool(options.roles.clusters), scores)
    require_enough_clusters(found.n_clusters, clusters)
    return found.covariance(vcov, lags, clusters), found.notes(names, solution, vcov, lags)
