"""The questions that the command line can put to a fit, and their answers as text and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from suora.views.text import Grid, number, p_value

if TYPE_CHECKING:
    from suora import Fit

Tables = dict[str, dict[str, Any]]  # the columns of each answer
_TITLES = {
    "anova": "Analysis of variance",
    "estimates": "Estimates",
    "test": "Test",
    "cross_validation": "Cross-validation",
    "fixed_effects": "Fixed effects",
    "means": "Estimated marginal means",
    "pairwise": "Pairwise comparisons",
    "slopes": "Average slopes",
}
_HEADINGS = {
    **{"estimate": "Estimate", "std_error": "Std. error", "t_value": "t", "p_value": "p", "f_value": "F"},
    **{"conf_low": "95% low", "conf_high": "95% high", "sum_sq": "Sum of squares", "r2": "R-squared"},
    **{"sse": "SSE", "rmse": "RMSE", "mae": "MAE"},
}


@dataclass(frozen=True)
class ModelQuestions:
    """Those that need no rows."""

    anova: Annotated[bool, Option("--anova", help="Add the analysis of variance.")] = False
    anova_type: Annotated[int | None, Option(metavar="N", min=1, max=3, help="Its type: 1, 3 or, by default, 2.")] = (
        None
    )
    estimate: Annotated[
        list[str] | None, Option(metavar="TEXT", help='Estimate an expression of the coefficients, such as "a - b".')
    ] = None
    test: Annotated[list[str] | None, Option(metavar="TEXT", help='Test equations, such as "a = b".')] = None
    fixed_effects: Annotated[bool, Option("--fixed-effects", help="Add the estimate of each absorbed level.")] = False

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def answers(self, fit: "Fit") -> tuple[Tables, list[str]]:
        """With notes on what they lack."""
        if not self:
            return {}, []
        from suora.inference.estimates import estimate_columns
        from suora.inference.hypotheses import anova_columns, anova_notes

        tables: Tables = {}
        if self.anova or self.anova_type:
            tables["anova"] = anova_columns(fit.design, fit.solution, self.anova_type or 2)
        if self.estimate:
            tables["estimates"] = estimate_columns(fit.design, fit.solution, self.estimate, 0.95)
        if self.fixed_effects:
            tables["fixed_effects"] = fit.effect_columns()
        if self.test:
            tables["test"] = {name: [value] for name, value in vars(fit.test(self.test)).items()}
        return tables, list(anova_notes(fit.solution, tables["anova"])) if "anova" in tables else []


@dataclass(frozen=True)
class RowQuestions:
    """Those that take the rows again."""

    means: Annotated[str | None, Option(metavar="COLUMN", help="Add the marginal mean at each level.")] = None
    pairwise: Annotated[str | None, Option(metavar="COLUMN", help="Compare each pair of levels.")] = None
    slopes: Annotated[str | None, Option(metavar="COLUMN", help="Add the average slope by a numeric column.")] = None
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Give those for each value of a column; alone, fit each group.")
    ] = None
    at: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Hold a predictor here for the means. May be repeated.")
    ] = None
    adjust: Annotated[
        Literal["tukey", "holm", "bonferroni", "none"] | None,
        Option(metavar="METHOD", help="For --pairwise: holm, bonferroni, none or, by default, tukey."),
    ] = None
    original_scale: Annotated[
        bool, Option("--original-scale", help="Give means and their plots in the response's own units.")
    ] = False

    def __post_init__(self) -> None:
        if self.adjust and not self.pairwise:
            raise BadParameter("it needs --pairwise as well.", param_hint="--adjust")
        if self.at and not (self.means or self.pairwise):
            raise BadParameter("it needs --means or --pairwise as well.", param_hint="--at")
        if not all("=" in each for each in self.at or ()):
            raise BadParameter("write it as COLUMN=VALUE, as in dose=2.", param_hint="--at")

    def __bool__(self) -> bool:
        return bool(self.means or self.pairwise or self.slopes)

    def _held(self) -> dict[str, list[str]]:
        held: dict[str, list[str]] = {}
        for name, _, value in (each.partition("=") for each in self.at or ()):
            held.setdefault(name.strip(), []).append(value)
        return held

    def plot_keywords(self, kind: str | None) -> dict[str, Any]:
        keywords: dict[str, Any] = {"original_scale": self.original_scale} if kind in ("means", "effects") else {}
        if kind == "means" and (column := self.means or self.pairwise):
            keywords |= {"column": column, "by": self.by[0] if self.by else None, "at": self._held()}
        return keywords

    def answers(self, fit: "Fit", data: Any) -> Tables:
        if not self:
            return {}
        from suora.data.batch import NO_ROLES
        from suora.inference.margins import mean_columns, pairwise_columns, slope_columns

        tables: Tables = {}
        if self.means:
            tables["means"] = mean_columns(
                fit, data, NO_ROLES, self.means, self.by, self._held(), 0.95, self.original_scale
            )
        if self.pairwise:
            tables["pairwise"] = pairwise_columns(
                fit, data, NO_ROLES, self.pairwise, self.by, self._held(), 0.95, self.adjust or "tukey"
            )
        if self.slopes:
            tables["slopes"] = slope_columns(fit, data, NO_ROLES, self.slopes, self.by, 0.95)
        return tables


def table_text(columns: Mapping[str, Any], digits: float = 15) -> str:
    def cell(name: str, value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return (
            p_value(value, digits)
            if name == "p_value"
            else number(value, 6 if name == "estimate" else 4, digits if name in _HEADINGS else 15)
        )

    cells = [[cell(name, value) for value in values] for name, values in columns.items()]
    align = "".join("<" if isinstance(values[0], str) else "." for values in columns.values())
    return Grid([_HEADINGS.get(name, name) for name in columns], list(zip(*cells, strict=True)), align).text()


def answers_text(
    fit: "Fit", tables: Tables, notes: Sequence[str], asked: ModelQuestions, rows: RowQuestions
) -> Iterator[str]:
    from suora.views.summary import anova_grid

    scale = "" if fit.design.formula is None else f" of {fit.response}"
    remarks = {
        "anova": f", type {asked.anova_type or 2}",
        "means": ", on the original scale, where they are medians" if rows.original_scale else scale,
        "pairwise": f"{scale} (adjustment: {rows.adjust or 'tukey'})",
        "slopes": scale,
    }
    for name, columns in tables.items():
        table = anova_grid(fit, columns).text() if name == "anova" else table_text(columns, fit.digits)
        yield "\n".join((f"\n{_TITLES[name]}{remarks.get(name, '')}", table, *(notes if name == "anova" else ())))
