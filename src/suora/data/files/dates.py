"""A column of dates, in as many spellings as it has, with one order of day, month and year."""

import re
from functools import cached_property

import polars as pl

from suora.data.batch import Numbers
from suora.data.columns import in_ticks
from suora.data.files.cells import MONTHS, as_date, is_mark
from suora.data.files.conventions import Evidence, Locate, Origin
from suora.data.files.description import option
from suora.data.files.numbers import without_marks

_THREE_NUMBERS = r"^[^0-9]*([0-9][0-9]?)[-/. ] ?([0-9][0-9]?|[A-Za-z]{3})[-/. ] ?([0-9]{4}|[0-9][0-9])"
_TIME_PARTS = re.compile(r"(\D+)\d+([:.])\d+(?:([:.])\d+(\.\d+)?)?(?:( ?)([ap]m))?(?:( ?)(\S+))?", re.IGNORECASE)
_ORDERS = ("day first", "month first")
_USUAL_YEARS_FROM, _DOUBTFUL_YEARS_FROM = 1970, 2040
_SHORTEST_RUN = 10  # dates in order, on average, for a column to count as ordered
_FIELDS = {"d": "day", "m": "month", "y": "year"}


def _witness(cells: pl.Series, locate: Locate) -> Evidence:
    """The orders that cells rule out, and for two-digit years, how often the dates rise and fall in each order."""
    rows = cells.arg_unique()
    cells = cells.gather(rows)
    first, middle, last = cells.str.extract_groups(_THREE_NUMBERS).struct.unnest()
    a, b, c = (part.cast(pl.Int32, strict=False) for part in (first, middle, last))
    facts = {"day first": (a > 12) & b.is_not_null(), "month first": b > 12, "differs": a != b}
    if (is_short := last.str.len_bytes() == 2).any():
        month = middle.str.to_lowercase().replace_strict(MONTHS, range(1, 13), default=b, return_dtype=pl.Int32)
        facts["not year first"] = is_short & ((month > 12) | (c > 31) | (c == 0))
        facts["no day"] = is_short & (a > 31)
        dates = {"year first": (a, month, c), "day first": (c, month, a), "month first": (c, a, month)}
        for order, (year, middle, day) in dates.items():
            steps = (year * 10_000 + middle * 100 + day).forward_fill().diff()
            facts |= {f"rises {order}": steps > 0, f"falls {order}": steps < 0}
        facts["named"] = b.is_null() & month.is_not_null()
    return Evidence.of(facts, cells, lambda row: locate(rows[row]))


def _has_order(evidence: Evidence) -> bool:
    return bool(evidence.among(_ORDERS))


def _breaks(evidence: Evidence, order: str) -> int:
    return min(evidence.counts[f"rises {order}"], evidence.counts[f"falls {order}"])


def _speaks_for_year_first(evidence: Evidence) -> bool:
    """Whether the dates can only be, or are only in order, with the year first. A panel starts over now and then."""
    orders = evidence.among(_ORDERS) or _ORDERS[: 1 if "named" in evidence else 2]
    breaks = min(_breaks(evidence, order) for order in orders)
    n_steps = evidence.counts["rises year first"] + evidence.counts["falls year first"]
    is_likelier = "no day" in evidence or _breaks(evidence, "year first") < min(breaks, n_steps / _SHORTEST_RUN)
    return is_likelier and "not year first" not in evidence


def _is_year_last(evidence: Evidence) -> bool:
    is_unordered = _breaks(evidence, "year first") > _SHORTEST_RUN and not _speaks_for_year_first(evidence)
    return is_unordered or "not year first" in evidence


class DateColumn:
    """Reads dates as days, until one has a time of day. Times with a zone are taken in UTC."""

    dtype = pl.String

    def __init__(self, origin: Origin) -> None:
        self._origin, self._timed = origin, False
        self._years_from = origin.table.options.years_from or origin.remembered.years_from
        self._unit = pl.Datetime("ns" if any(re.search(r":\d\d\.\d{7}", cell) for cell in origin.sample) else "us")

    def read(self, cells: pl.Series, locate: Locate) -> Numbers:
        texts = without_marks(self._origin, cells) if self._origin.missing else cells.str.strip_chars()
        dates = pl.Series([None], dtype=self._unit).new_from_index(0, len(texts))
        rows = texts.is_not_null().arg_true()
        while len(rows):
            # The first cell that is still unread shows the next spelling.
            if is_mark(cell := texts[rows[0]]):
                rows = rows.filter(without_marks(self._origin, texts.gather(rows)).is_not_null())
                continue
            spelling = self._format(match) if (match := as_date(cell)) else ""
            if not spelling or (parsed := self._parse(texts.gather(rows), spelling))[0] is None:
                lead = re.match(r"(?:%[aA]\W+)?%([dmy])", spelling)
                order = "" if lead is None else f" with the {_FIELDS[lead[1]]} first"
                advice = f"Correct it, or mark it as missing: {option('missing', cell[:40])}."
                raise self._origin.error(texts, rows[0], locate, f"which is not a date{order}. {advice}")
            if "%y" in spelling:
                parsed = self._in_century(parsed, texts, rows, locate)
            dates, rows = dates.scatter(rows, parsed), rows.filter(parsed.is_null())
        return in_ticks(Numbers((dates if self._timed else dates.dt.date()).to_numpy()))

    def _parse(self, texts: pl.Series, spelling: str) -> pl.Series:
        cell = pl.first().str.replace(r"(?i)sept\b", "Sep") if re.search("%[bB]", spelling) else pl.first()
        date = cell.str.to_datetime(spelling, strict=False, time_unit=self._unit.time_unit).dt.replace_time_zone(None)
        # %Y would take the 24 of 1/2/24 as it stands.
        return texts.to_frame().select(pl.when(date.dt.year() >= 1000).then(date)).to_series()

    def _in_century(self, dates: pl.Series, texts: pl.Series, rows: pl.Series, locate: Locate) -> pl.Series:
        origin, years, start = self._origin, dates.dt.year(), self._years_from or _USUAL_YEARS_FROM
        origin.table.note(f"In column {origin.name}, two-digit years were read as {start} to {start + 99}.")
        origin.settle(years_from=self._years_from)
        if self._years_from:
            return dates.dt.offset_by(((years - start) % 100 + start - years).cast(pl.String) + "y")
        if len(doubtful := (years >= _DOUBTFUL_YEARS_FROM).arg_true()):
            year, advice = years[doubtful[0]], option("years_from", 1930)
            problem = f"whose year could be {year - 100} or {year}. Say where the hundred years start, as in {advice}."
            raise origin.error(texts, rows[doubtful[0]], locate, problem)
        return dates

    def _format(self, match: re.Match[str]) -> str:
        """The strptime format of one cell."""
        parts = {name: text for name, text in match.groupdict().items() if text and name != "mark"}
        codes = {"year": "%Y" if len(parts["year"]) == 4 else "%y", "month": "%m", "day": "%d"}
        starts_with_number = "first" in parts or ("name" in parts and match.start("day") < match.start("name"))
        if codes["year"] == "%y" and starts_with_number and self._is_year_first:
            codes |= {"first": "%y", "day": "%y", "second": "%m", "year": "%d"}
        elif "first" in parts:
            codes["first"], codes["second"] = ("%d", "%m") if self._is_day_first else ("%m", "%d")
        if "name" in parts:
            codes["name"] = "%B" if len(parts["name"]) > 3 and parts["name"].lower() != "sept" else "%b"
        if "weekday" in parts:
            codes["weekday"] = "%A" if len(parts["weekday"]) > 3 else "%a"
        if "time" in parts:
            codes["time"], self._timed = _time_format(parts["time"]), True
        spelling = match[0]
        for name in sorted(parts, key=match.start, reverse=True):
            spelling = spelling[: match.start(name)] + codes[name] + spelling[match.end(name) :]
        return spelling

    @cached_property
    def _is_year_first(self) -> bool:
        """Only if the user says so: one mistyped day could make any column look like that."""
        origin, options = self._origin, self._origin.table.options
        answer = False if options.year_first is None and options.day_first is not None else options.year_first
        if answer is None and "not year first" not in (evidence := origin.survey(_witness, _is_year_last)):
            answer = origin.remembered.year_first
            whole = origin.survey(_witness, _is_year_last, whole=True)
            if speaking := [each for each in (evidence, whole) if _speaks_for_year_first(each) and answer is None]:
                firsts = speaking[0].firsts
                raise origin.doubt(
                    f"{firsts.get('no day') or firsts.get('rises year first') or firsts['falls year first']}, and its "
                    "dates make more sense with the year first than last",
                    f"Say which: {option('year_first', True)}; or {option('year_first', False)}",
                )
        origin.settle(year_first=bool(answer))
        return bool(answer)

    @cached_property
    def _is_day_first(self) -> bool:
        """A day past the twelfth, anywhere in the column, settles the order."""
        origin, answer = self._origin, self._origin.table.options.day_first
        if answer is None:
            choices = "; or ".join(option("day_first", each) for each in (True, False))
            advice = f"Say whether the day or the month is first: {choices}"
            order, evidence = origin.proved(_ORDERS, _witness, _has_order, advice)
            answer = origin.remembered.day_first if order is None else order == "day first"
            if answer is None and "differs" in evidence:
                finding = f"{evidence.firsts['differs']}, and its dates are ambiguous, as no day is past the twelfth"
                raise origin.doubt(finding, advice)
        origin.settle(day_first=answer)
        return answer is not False


def _time_format(time: str) -> str:
    match = _TIME_PARTS.fullmatch(time)
    assert match is not None
    lead, minutes, seconds, fraction, gap, half, zone_gap, zone = match.groups("")
    clock = f"{'%I' if half else '%H'}{minutes}%M{seconds and seconds + '%S'}{fraction and '%.f'}"
    return lead + clock + gap + ("%p" if half else "") + zone_gap + ("%#z" if zone[:1] in ("+", "-") else zone)
