"""The findings of `Fit.check`, as text for a terminal and as HTML for a notebook or a report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import overload

from suora.errors import UnknownName
from suora.inference.checks import Finding
from suora.views.text import Grid, html_text, notebook_html, number, p_value, plain
from suora.wording import listed, shown

_LINE = 100


def findings_grid(findings: Sequence[Finding]) -> Grid:
    rows = [
        (
            finding.name,
            finding.verdict,
            finding.statistic_name,
            number(finding.statistic, 4),
            "" if math.isnan(finding.p_value) else p_value(finding.p_value),
        )
        for finding in findings
    ]
    return Grid(("Check", "Verdict", "Statistic", "Value", "p"), rows, "<<<.")


def headline(findings: Sequence[Finding]) -> str:
    names = [finding.name for finding in findings if finding.verdict == "warning"]
    undefined = sum(finding.verdict == "undefined" for finding in findings)
    if undefined == len(findings):
        return "Checks of the fit: none could be made."
    found = f"Checks of the fit: look into {', '.join(names)}." if names else "Checks of the fit: no warnings."
    return f"{found} {undefined} of the {len(findings)} could not be made." if undefined else found


def as_text(findings: Sequence[Finding]) -> str:
    paragraphs = []
    for finding in warnings_first(findings):
        paragraphs.append(_wrapped(f"{_label(finding)}: {finding.message}", "- "))
        if finding.advice:
            paragraphs.append(_wrapped(f"Next: {finding.advice}", "  "))
    return "\n\n".join((headline(findings), findings_grid(findings).text(), "\n".join(paragraphs)))


def as_html(findings: Sequence[Finding]) -> str:
    items = "".join(
        f"<li><strong>{html_text(_label(finding))}:</strong> {html_text(finding.message)}"
        + (f"<br><em>Next:</em> {html_text(finding.advice)}</li>" if finding.advice else "</li>")
        for finding in warnings_first(findings)
    )
    title = f"<p><strong>{html_text(headline(findings))}</strong></p>"
    return notebook_html("findings", [title, findings_grid(findings).html(), f"<ul>{items}</ul>"])


def warnings_first(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.verdict != "warning")


def _label(finding: Finding) -> str:
    return finding.name.capitalize() + (" (warning)" if finding.verdict == "warning" else "")


def _wrapped(text: str, start: str) -> str:
    return fill(plain(text), _LINE, initial_indent=start, subsequent_indent="  ", break_on_hyphens=False)


@dataclass(frozen=True, repr=False)
class Findings(Sequence[Finding]):
    """The findings in order, also by name: `findings["non-linearity"]`."""

    findings: tuple[Finding, ...]

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self if finding.verdict == "warning")

    def __len__(self) -> int:
        return len(self.findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __contains__(self, item: object) -> bool:
        return any(item in (finding, finding.name) for finding in self)

    @overload
    def __getitem__(self, key: int | str) -> Finding: ...

    @overload
    def __getitem__(self, key: slice) -> Sequence[Finding]: ...

    def __getitem__(self, key: int | str | slice) -> Finding | Sequence[Finding]:
        if not isinstance(key, str):
            return self.findings[key]
        by_name = {finding.name: finding for finding in self}
        if key not in by_name:
            raise UnknownName(f"There is no check {shown(key)}. The checks are {listed(list(by_name))}.")
        return by_name[key]

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
