"""A fit as JSON: no rows, no pickle, no code. docs/saved-models.md describes the format.

Every value is checked in reading, so that a damaged file is an error and never a wrong model.
"""

import hashlib
import json
import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from suora.data.batch import Computed, Convention, Given, Roles
from suora.design.arrays import ArrayDesign
from suora.design.contrasts import Levels
from suora.design.design import Design
from suora.design.effects import AbsorbedDesign, FixedEffects
from suora.design.formula import FormulaDesign
from suora.design.spec import require_within_limit
from suora.design.splines import are_valid
from suora.errors import SuoraError
from suora.fitting.options import passed_options
from suora.formula.terms import expand, parse
from suora.formula.tree import Arithmetic, Call, Formula, Spline, Variable, nodes_of, splines_of, standardised_calls
from suora.inference.results import InstrumentTest, Results
from suora.inference.statistics import sigma
from suora.numerics.basis import ChangeOfBasis, Shifts
from suora.numerics.double_double import Double, Floats, Indices
from suora.numerics.moments import Absorbed, RowCounts
from suora.numerics.solution import Covariance, Method, Relation, Solution
from suora.numerics.sparse import SparseMatrix
from suora.output import whole_file
from suora.wording import either

FORMAT = "suora-model"
_ADDED_IN_VERSION_2 = (
    "std_error",
    "excluded",
    "conventions",
    "unseen",
    "effective_df",
    "where",
    "expressions",
    "fixed_effects",
    "first_stage",
    "penalty",
    "term_order",
)
_FUNCTIONS_OF_VERSION_1 = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "center", "scale", "-")
_UNCORRELATED = ("HC0", "HC1", "HC2", "HC3")  # the labels of robust errors that take the rows to be independent
_CONVENTION_TYPES: dict[str, type[Any]] = {
    **dict.fromkeys(("day_first", "year_first", "has_zeros", "keeps_zeros", "keep_totals"), bool),
    **{"decimal": str, "sign": str, "years_from": int, "missing": list},
}
_VANISHING = 1e-7  # of the classical standard error
_SAME_STD_ERRORS = 1e-13
Json = Any

Value = TypeVar("Value")
Loaded = TypeVar("Loaded", bound=Results)


def save(fit: Results, path: str | os.PathLike[str]) -> None:
    """In the lowest version of the format that holds the model."""
    model = _as_json(fit)
    document = {"format": FORMAT, "version": _version_of(model), "sha256": checksum(model), "model": model}
    with whole_file(path) as file:
        file.write(json.dumps(document, allow_nan=False).encode() + b"\n")


def _as_json(fit: Results) -> Json:
    design, solution, covariance = fit.design, fit.solution, fit.solution.covariance
    if solution.method is Method.NONE:
        raise SuoraError(f"There is no model to save. {fit.notes[-1]}")
    shifts = {
        name: _listed(values) for name, values in zip(("centres", "units", "rounding"), design.shifts, strict=False)
    }
    counts = {
        name: np.asarray(count).item()
        for name, count in solution.counts._asdict().items()
        if name not in ("missing", "absorbed")
    }
    model: dict[str, Json] = {
        "names": fit.names,
        "method": fit.method,
        "notes": fit.notes,
        "steps": [[name, _listed(value)] for name, value in fit.working.items()],
        "table_kind": fit.table_kind,
        "roles": {"weights": fit.roles.weights, "counts": fit.roles.counts, "clusters": fit.roles.clusters},
        "census": {**counts, "missing": [pair for pair in solution.counts.missing.items() if pair[1]]},
        "covariance": {
            "label": covariance.label,
            "root": _listed(covariance.root),
            "df_test": covariance.df_test and fit.df_test,
        },
        "design": {**design.saved(), **shifts, "dates": design.dates},
        "solution": _solution_as_json(solution),
    }
    if design.formula and not design.formula.instruments:
        # A formula reads back with its interactions last, but a first stage has its instruments after them.
        terms = design.formula.terms
        if (order := sorted(range(len(terms)), key=lambda place: len(terms[place]))) != sorted(order):
            model["term_order"] = np.argsort(order).tolist()
    if fit.roles.where is not None:
        model["where"] = fit.roles.where
    if isinstance(fit.roles.weights, Computed) or (design.formula and _needs_version_2(design.formula)):
        model["expressions"] = True
    if fit.roles.excluded:
        model["excluded"] = fit.roles.excluded
    if conventions := {
        name: known for name, each in design.conventions.items() if (known := _convention_as_json(each))
    }:
        model["conventions"] = conventions
    if covariance.unseen is not None:
        model["unseen"] = _listed(covariance.unseen)
    if solution.effective_df is not None:
        model["effective_df"] = _listed(solution.effective_df)
    if covariance.root is not None:
        implied = _implied_std_errors(solution, covariance.root)
        if not np.allclose(implied, fit.std_error, rtol=_SAME_STD_ERRORS, atol=0, equal_nan=True):
            model["std_error"] = _listed(fit.std_error)
    if fit.penalty.keys() - {"positive"}:  # the method says that
        model["penalty"] = dict(fit.penalty)
    if design.effect_sizes:
        model["fixed_effects"] = _effects_as_json(cast(AbsorbedDesign, design).effects.without_empty_levels(), solution)
    if fit.first_stage:
        model["first_stage"] = [[name, _as_json(stage)] for name, stage in fit.first_stage.items()]
        model["iv_tests"] = [
            [test, _listed(statistic), df, _listed(p)] for test, statistic, df, p in fit.instrument_tests
        ]
    return model


def _effects_as_json(effects: FixedEffects, solution: Solution) -> Json:
    return {
        **solution.counts.absorbed._asdict(),
        "length": solution.absorbed_length,
        "levels": [[part.tolist() for part in keys] for keys in effects.keys],
        "counts": [counts.astype(np.int64).tolist() for counts in effects.counts],
        "values": [values.T.tolist() for values in effects.values],
        "components": [pair and [part.tolist() for part in pair] for pair in effects.components],
        "null": effects.null and [values.tolist() for values in effects.null],
        "largest": effects.largest,
        "weights": effects.weights.tolist(),
        "sizes": effects.sizes.tolist(),
        "is_exact": effects.is_exact,
    }


@np.errstate(all="ignore")
def _implied_std_errors(solution: Solution, root: Floats) -> Floats:
    """The robust standard errors of version 1, which follow from the root. One that all but vanishes is undefined."""
    from suora.inference.sandwich import std_errors_of_root

    if solution.r_inverse is None:
        return solution.unit_errors
    errors = std_errors_of_root(solution, root)
    is_undefined = np.isnan(solution.unit_errors) | (errors < _VANISHING * sigma(solution) * solution.unit_errors)
    return np.where(is_undefined, np.nan, errors)


def _convention_as_json(convention: Convention) -> Json:
    """That a column has no sign says nothing of new data."""
    known = {name: value for name, value in convention._asdict().items() if name in _CONVENTION_TYPES}
    return {name: value for name, value in known.items() if value not in (None, "")}


def _convention(saved: Json) -> Convention:
    known = {name: _typed(_CONVENTION_TYPES[name], value) for name, value in _typed(dict, saved).items()}
    convention = Convention(**known)._replace(missing=_optional(_texts, known.get("missing")))
    _require(
        convention.decimal in (None, ".", ",") and 0 <= (convention.years_from or 0) < 9900, "a reading is unknown"
    )
    return convention


def _needs_version_2(formula: Formula) -> bool:
    """Whether a formula has more than the arithmetic and the functions of one argument that version 1 knows."""

    def is_later(node: Variable) -> bool:
        if isinstance(node, Call):
            return bool(node.others) or node.function not in _FUNCTIONS_OF_VERSION_1
        return isinstance(node, Spline) or (isinstance(node, Arithmetic) and node.operator not in "+-*/^")

    return bool(formula.offsets) or any(is_later(node) for variable in formula.variables for node in nodes_of(variable))


def _version_of(model: Json) -> int:
    return 2 if isinstance(model, dict) and not model.keys().isdisjoint(_ADDED_IN_VERSION_2) else 1


def checksum(model: Json) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _listed(values: Any) -> Json:
    """JSON has no NaN, so null stands for it."""
    return None if values is None else np.where(np.isfinite(values), values, np.array(None)).tolist()


def _solution_as_json(solution: Solution) -> Json:
    change, constant = solution.change, solution.constant
    outside = None
    if not solution.spans_constant:
        constant, outside = None, None if constant is None else np.append(constant, solution.outside_constant)
    elif constant is None:
        constant = np.eye(1, len(solution.coef))[0]  # without a factor, only whether there is one matters
    return {
        "coef": _listed(solution.coef),
        "unit_errors": _listed(solution.unit_errors),
        "working_coef": _listed(solution.working_coef),
        "effects": _listed(solution.effects),
        "constant": _listed(constant),
        "outside_constant": _listed(outside),
        "response": solution.response,
        "rank": int(solution.rank),
        "residual_length": float(solution.residual_length),
        "model_length": float(solution.model_length),
        "total_length": float(solution.total_length),
        "digits": float(solution.digits),
        "kept": solution.kept.tolist(),
        "upper": _triangle_as_json(solution.r),
        "whitener": _triangle_as_json(solution.r_inverse),
        "relations": [
            {
                "term": term,
                "weights": list(weights.items()),
                "in_basis": list(in_basis.items()),
                "absolute": absolute,
                "relative": relative,
            }
            for term, weights, in_basis, absolute, relative, _ in solution.relations
        ],
        "responses": list(change.responses),
        "units": _listed(change.units),
        "from_basis": _sparse_as_json(change.from_basis),
        "from_written": _sparse_as_json(change.from_written),
        "to_written": _sparse_as_json(change.to_written),
    }


def _triangle_as_json(matrix: Floats | None) -> Json:
    return None if matrix is None else [row[index:].tolist() for index, row in enumerate(matrix)]


def _sparse_as_json(matrix: SparseMatrix | None) -> Json:
    return matrix and {
        "rows": matrix.rows.tolist(),
        "columns": matrix.columns.tolist(),
        "values": _listed(matrix.values.hi),
    }


def read_model(path: str | os.PathLike[str], kind: type[Loaded]) -> Loaded:
    name = repr(os.fspath(path))
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise SuoraError(f"Cannot read the model {name}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise SuoraError(
            f"{name} is not a saved suora model, or is damaged. Give a file that {either('save()', '--save')} wrote."
        )
    if type(version := document.get("version")) is not int or version != _version_of(document.get("model")):
        raise SuoraError(
            f"{name} has format version {version!r:.20}, with content that this suora does not know. "
            "Upgrade suora, or fit and save the model again."
        )
    try:
        _require(document["sha256"] == checksum(document["model"]), "its content does not match its checksum")
        return _results(document["model"], kind)
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        reason = f"{error} is absent" if isinstance(error, KeyError) else str(error)
        raise SuoraError(f"The model {name} is damaged ({reason:.200}). Fit and save it again.") from None


def _results(model: Json, kind: type[Loaded]) -> Loaded:
    design, counts, roles = (
        _design(model["design"], model.get("term_order")),
        _row_counts(model["census"]),
        model["roles"],
    )
    _require(design.names == _texts(model["names"]), "its terms do not match its formula")
    _require(counts.n and model["table_kind"] in ("polars", "pandas", "arrow"), "its rows are not described")
    design.conventions = {name: _convention(each) for name, each in _typed(dict, model.get("conventions", {})).items()}
    excluded = tuple(row if type(row) is int else _text(row) for row in _typed(list, model.get("excluded", [])))
    formula, length = design.formula, 0.0
    _require(bool(formula and formula.effects) == ("fixed_effects" in model), "its effects do not match its formula")
    _require(bool(formula and formula.instruments) == bool(stages := model.get("first_stage", [])), "a stage is absent")
    if isinstance(design, FormulaDesign) and (saved := model.get("fixed_effects")) is not None:
        counts = counts._replace(absorbed=Absorbed(*(_whole(saved[name]) for name in Absorbed._fields)))
        _require(0 < counts.absorbed.rank <= counts.n, "its effects do not match its rows")
        design, length = (
            AbsorbedDesign.of(design, _effects(saved, design), counts.absorbed.rank),
            _size(saved["length"]),
        )
    solution = replace(_solution(model["solution"], design, counts, Method(model["method"])), absorbed_length=length)
    _require(bool(stages) == (solution.method is Method.TWO_STAGE) == bool(model.get("iv_tests")), "a stage is absent")
    covariance = _covariance(model["covariance"], model.get("std_error"), solution)
    if "unseen" in model:
        covariance = covariance._replace(unseen=_finite(model["unseen"], *[len(solution.coef)] * 2))
    if "effective_df" in model:
        solution = replace(
            solution, effective_df=_size(model["effective_df"]) if model["effective_df"] is not None else math.nan
        )
    return kind(
        design,
        replace(solution, covariance=covariance),
        _texts(model["notes"]),
        Roles(
            roles["weights"],
            roles["counts"],
            _texts(roles["clusters"]),
            excluded,
            where=_optional(_text, model.get("where")),
        ).map(_role),
        model["table_kind"],
        {_text(name): float(_floats(value)) for name, value in model["steps"]},
        {_text(name): _results(stage, kind) for name, stage in stages},
        tuple(
            InstrumentTest(_text(test), float(_floats(statistic)), _whole(df), float(_floats(p)))
            for test, statistic, df, p in model.get("iv_tests", [])
        ),
        passed_options(
            "load", **_typed(dict, model.get("penalty", {"positive": solution.method is Method.POSITIVE}))
        ).penalty_keywords,
    )


def _effects(saved: Json, design: FormulaDesign) -> FixedEffects:
    sizes, width = list(map(len, saved["counts"])), design.n_basis
    keys = []
    for columns, parts, size in zip(design.formula.effects, saved["levels"], sizes, strict=True):
        _require(size and list(map(len, parts)) == [size] * len(columns), "its levels do not match its effects")
        keys.append(
            tuple(
                np.array(part, np.int64) if set(map(type, part)) == {int} else np.array(_texts(part), object)
                for part in parts
            )
        )

    def labels(values: Json, size: int) -> Indices:
        found = _finite(values, size)
        _require(found.min() >= 0 and found.max() < 2**31, "a component is out of range")
        return found.astype(np.intp)

    counts, largest = list(map(_finite, saved["counts"], sizes)), _whole(saved["largest"], len(sizes))
    weights = _finite(saved["weights"], sizes[largest])
    _require(all(0 < each.min() <= each.max() < 2**63 for each in counts) and weights.min() > 0, "a level has no rows")
    return FixedEffects(
        tuple(keys),
        counts,
        [
            np.ascontiguousarray(_finite(values, width, size).T)
            for values, size in zip(saved["values"], sizes, strict=True)
        ],
        [
            None if pair is None else (labels(pair[0], sizes[0]), labels(pair[1], size))
            for pair, size in zip(saved["components"], sizes[1:], strict=True)
        ],
        None
        if saved["null"] is None
        else [_finite(values, size) for values, size in zip(saved["null"], sizes, strict=True)],
        largest,
        weights,
        _finite(saved["sizes"], width),
        np.zeros((width, width)),
        _typed(bool, saved["is_exact"]),
    )


def _role(name: Json) -> str:
    return Given(name) if _text(name) in set(Given) else str(name)


def _covariance(saved: Json, std_error: Json, solution: Solution) -> Covariance:
    label, p = _text(saved["label"]), len(solution.coef)
    if saved["root"] is None:
        return Covariance(label)
    root, df_test = _floats(saved["root"], p, len(saved["root"][0])), _optional(_whole, saved["df_test"]) or None
    std_error = _implied_std_errors(solution, root) if std_error is None else _floats(std_error, p)
    _require(solution.r is not None or np.isnan(std_error).all(), "its factor is absent")
    return Covariance(label, root, df_test, std_error, label not in _UNCORRELATED)


def _row_counts(saved: Json) -> RowCounts:
    n, n_rows, n_dropped, n_weightless = (_whole(saved[name]) for name in ("n", "n_rows", "n_dropped", "n_weightless"))
    missing = {_text(name): _whole(count) for name, count in saved["missing"]}
    return RowCounts(n, n_rows, n_dropped, n_weightless, float(saved["log_weights"]), missing)


def _design(saved: Json, term_order: Json) -> Design:
    size, dates = len(saved["centres"]), _texts(saved["dates"])
    shifts = Shifts(_finite(saved["centres"], size), _units(saved["units"], size), _finite(saved["rounding"], size))
    if saved["kind"] == "arrays":
        n_predictors, columns = _whole(saved["n_predictors"], size), _optional(_texts, saved["columns"])
        _require(columns is None or len(columns) == n_predictors, "its columns do not match its terms")
        return ArrayDesign(_typed(bool, saved["intercept"]), shifts, n_predictors, columns, dates)
    formula = expand(parse(saved["formula"]), {})
    if term_order is not None:
        _require(sorted(term_order) == list(range(len(formula.terms))), "its terms do not match its formula")
        formula = replace(formula, terms=tuple(formula.terms[place] for place in term_order))
    pairs = zip(standardised_calls(formula), saved["standardised"], strict=True)
    learned: dict[Any, tuple[float, ...]] = {call: (float(mean), float(divisor)) for call, (mean, divisor) in pairs}
    for spline, knots in zip(splines_of(formula), saved.get("knots", []), strict=True):
        learned[spline] = tuple(map(float, knots))
        _require(are_valid(spline, learned[spline]), "its knots do not match its formula")
    levels = tuple(Levels(_texts(texts)) for texts in saved["levels"])
    design = FormulaDesign(formula, learned, frozenset(_texts(saved["text_columns"])), shifts, levels, dates)
    _require(
        len(design.spec.inputs) == size and len(design.factors) == len(levels), "its columns do not match its formula"
    )
    require_within_limit(design.n_basis)
    if "ranges" in saved:
        ends = _finite(saved["ranges"], len(design.ranged), 2).tolist()
        design.ranges = {each: (low, high) for each, (low, high) in zip(design.ranged, ends, strict=True)}
    return design


def _solution(saved: Json, design: Design, counts: RowCounts, method: Method) -> Solution:
    p, n_basis = len(design.names), design.n_basis
    responses = tuple(_whole(index, design.n_dense) for index in saved["responses"])
    size = len(saved["units"])
    _require(size - p - len(responses) in (0, 1) and saved["response"] >= p, "its columns do not add up")
    _require(saved["from_basis"] is not None or size == n_basis, "its basis does not match its terms")
    change = ChangeOfBasis(
        p,
        responses,
        _units(saved["units"], size),
        _optional(_sparse, saved["from_basis"], size, n_basis),
        _sparse(saved["from_written"], size, size),
        _sparse(saved["to_written"], size, size),
    )
    r, r_inverse = (_optional(_triangle, saved[name], p) for name in ("upper", "whitener"))
    unit_errors, constant = _floats(saved["unit_errors"], p), _optional(_floats, saved["constant"], p)
    _require(
        (r is None) == (r_inverse is None) and (r is not None or np.isnan(unit_errors).all()), "its factor is absent"
    )
    rank = _whole(saved["rank"], p + 1)
    _require(rank or constant is None, "its rank is zero")
    residual, model, total = lengths = [_size(saved[f"{part}_length"]) for part in ("residual", "model", "total")]
    _require(all(max(lengths) < 1e150 * length for length in (residual, total) if length), "its sums do not add up")
    outside = _optional(_floats, saved["outside_constant"], p + 1)
    return Solution(
        change=change,
        response=_whole(saved["response"], p + len(responses)),
        counts=counts,
        method=method,
        coef=_floats(saved["coef"], p),
        working_coef=_finite(saved["working_coef"], p),
        digits=min(_size(saved["digits"]), 15.0),
        rank=rank,
        kept=_finite(saved["kept"], p) != 0,
        residual_length=residual,
        model_length=model,
        total_length=total,
        spans_constant=constant is not None,
        unit_errors=unit_errors,
        r=r,
        r_inverse=r_inverse,
        effects=_floats(saved["effects"], p),
        constant=constant if constant is not None or outside is None else outside[:-1],
        outside_constant=0.0 if outside is None else float(outside[-1]),
        relations=tuple(_relation(relation, p, n_basis) for relation in saved["relations"]),
    )


def _triangle(rows: Json, size: int) -> Floats:
    _require([len(row) for row in rows] == list(range(size, 0, -1)), "a factor is not triangular")
    matrix = np.zeros((size, size))
    for index, row in enumerate(rows):
        matrix[index, index:] = _finite(row, size - index)
    return matrix


def _sparse(saved: Json, height: int, width: int) -> SparseMatrix:
    rows = np.array([_whole(row, height) for row in saved["rows"]], dtype=np.intp)
    columns = np.array([_whole(column, width) for column in saved["columns"]], dtype=np.intp)
    _require(len(rows) == len(columns), "a sparse matrix is uneven")
    return SparseMatrix((height, width), rows, columns, Double.of(_finite(saved["values"], len(rows))))


def _relation(saved: Json, p: int, n_basis: int) -> Relation:
    return Relation(
        _whole(saved["term"], p),
        {_whole(term, p): float(weight) for term, weight in saved["weights"]},
        {_whole(index, n_basis): float(weight) for index, weight in saved["in_basis"]},
        _size(saved["absolute"]),
        _size(saved["relative"]),
    )


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _typed(kind: type[Value], value: Json) -> Value:
    _require(type(value) is kind, f"{value!r:.40} is not of type {kind.__name__}")
    return cast(Value, value)


def _optional(read: Callable[..., Value], value: Json, *arguments: Any) -> Value | None:
    return None if value is None else read(value, *arguments)


def _text(value: Json) -> str:
    return _typed(str, value)


def _texts(values: Json) -> tuple[str, ...]:
    return tuple(map(_text, _typed(list, values)))


def _whole(value: Json, below: int = 2**63) -> int:
    _require(0 <= _typed(int, value) < below, f"{value!r:.40} is out of range")
    return int(value)


def _size(value: Json) -> float:
    _require(0 <= float(value) < math.inf, f"{value!r:.40} is out of range")
    return float(value)


def _floats(values: Json, *shape: int) -> Floats:
    array = np.array(values, dtype=np.float64)
    _require(array.shape == shape and not np.isinf(array).any(), "an array has the wrong shape or is infinite")
    return array


def _finite(values: Json, *shape: int) -> Floats:
    array = _floats(values, *shape)
    _require(not np.isnan(array).any(), "a number is absent")
    return array


def _units(values: Json, size: int) -> Floats:
    units = _finite(values, size)
    _require((np.frexp(units)[0] == 0.5).all(), "a unit is no power of two")
    return units
