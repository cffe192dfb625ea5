"""A column of dates, in as many spellings as it has."""

import re

import polars as pl

from suora.data.batch import Numbers
from suora.data.columns import in_ticks
from suora.data.files.cells import as_date, is_mark
from suora.data.files.description import option
from suora.data.files.numbers import without_marks
from suora.data.files.origin import Locate, Origin

_DAY_AND_MONTH = r"^[^0-9]*([0-9][0-9]?)[-/.] ?([0-9][0-9]?)[-/.]"
_TIME_PARTS = re.compile(r"(\D+)\d+([:.])\d+(?:([:.])\d+(\.\d+)?)?(?:( ?)([ap]m))?(?:( ?)(\S+))?", re.IGNORECASE)


class DateColumn:
    """Reads dates as days, until one has a time of day. Times with a zone are taken in UTC."""

    dtype = pl.String

    def __init__(self, origin: Origin) -> None:
        self._origin, self._day_first = origin, origin.table.options.day_first
        self._timed = False
        self._unit: pl.Datetime = pl.Datetime("us")
        if any(re.search(r":\d\d\.\d{7}", cell) for cell in origin.sample):
            self._unit = pl.Datetime("ns")

    def read(self, cells: pl.Series, locate: Locate) -> Numbers:
        texts = cells.str.strip_chars()
        if self._origin.table.options.missing:
            texts = without_marks(self._origin, texts)
        dates = pl.Series([None], dtype=self._unit).new_from_index(0, len(texts))
        rows = texts.is_not_null().arg_true()
        while len(rows):
            # The first cell that is still unread shows the next spelling.
            cell, where = texts[rows[0]], locate(rows[0])
            if is_mark(cell):
                rows = rows.filter(without_marks(self._origin, texts.gather(rows)).is_not_null())
                continue
            match = as_date(cell)
            parsed = None if match is None else self._parse(texts.gather(rows), self._format(match, where))
            if parsed is None or parsed[0] is None:
                order = "" if self._day_first is None else f" with the {'day' if self._day_first else 'month'} first"
                problem = (
                    f"which is not a date{order}. Correct it, or mark it as missing: {option('missing', cell[:40])}."
                )
                raise self._origin.error(cell, where, problem)
            dates, rows = dates.scatter(rows, parsed), rows.filter(parsed.is_null())
        return in_ticks(Numbers((dates if self._timed else dates.dt.date()).to_numpy()))

    def _parse(self, texts: pl.Series, spelling: str) -> pl.Series:
        cell = pl.first().str.replace(r"(?i)sept\b", "Sep") if re.search("%[bB]", spelling) else pl.first()
        date = cell.str.to_datetime(spelling, strict=False, time_unit=self._unit.time_unit).dt.replace_time_zone(None)
        # %Y would take the 24 of 1/2/24 as it stands.
        return texts.to_frame().select(pl.when(date.dt.year() >= 1000).then(date)).to_series()

    def _format(self, match: re.Match[str], where: str) -> str:
        """The strptime format of one cell."""
        parts = {name: text for name, text in match.groupdict().items() if text and name != "mark"}
        codes = {"year": "%Y" if len(parts["year"]) == 4 else "%y", "month": "%m", "day": "%d"}
        if codes["year"] == "%y":
            self._origin.table.note(f"In column {self._origin.name}, two-digit years were read as 1970 to 2069.")
        if "name" in parts:
            codes["name"] = "%B" if len(parts["name"]) > 3 and parts["name"].lower() != "sept" else "%b"
        if "weekday" in parts:
            codes["weekday"] = "%A" if len(parts["weekday"]) > 3 else "%a"
        if "first" in parts:
            codes["first"], codes["second"] = ("%d", "%m") if self._is_day_first(match[0], where) else ("%m", "%d")
        if "time" in parts:
            codes["time"], self._timed = _time_format(parts["time"]), True
        spelling = match[0]
        for name in sorted(parts, key=match.start, reverse=True):
            spelling = spelling[: match.start(name)] + codes[name] + spelling[match.end(name) :]
        return spelling

    def _is_day_first(self, cell: str, where: str) -> bool:
        """A day past the twelfth, anywhere in the column, settles the order."""
        if self._day_first is not None:
            return self._day_first
        matters = False
        for texts in self._origin.texts():
            distinct = texts.unique()
            first, second = (distinct.str.extract(_DAY_AND_MONTH, group).cast(pl.Int8) for group in (1, 2))
            days_first, months_first = (first > 12).sum(), (second > 12).sum()
            if days_first or months_first:
                self._day_first = days_first >= months_first
                return self._day_first
            matters = matters or bool((first != second).any())
        if matters:
            raise self._origin.error(
                cell,
                where,
                "and its dates are ambiguous: all hold with the day first and with the month first. "
                f"Say which: {option('day_first', True)}; or {option('day_first', False)}.",
            )
        self._day_first = True
        return True


def _time_format(time: str) -> str:
    match = _TIME_PARTS.fullmatch(time)
    assert match is not None
    lead, minutes, seconds, fraction, gap, half, zone_gap, zone = match.groups("")
    clock = f"{'%I' if half else '%H'}{minutes}%M{seconds and seconds + '%S'}{fraction and '%.f'}"
    return lead + clock + gap + ("%p" if half else "") + zone_gap + ("%#z" if zone[:1] in ("+", "-") else zone)
