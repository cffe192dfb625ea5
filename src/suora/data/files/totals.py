"""Rows of totals, means and other statistics.

A complete record is data unless its label and its values both say otherwise. Where only one of them does, and the row
stands where such statistics do, the user is asked.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from itertools import pairwise, takewhile

import numpy as np
import polars as pl

from suora.data.batch import Batch, rows_of
from suora.data.columns import missing_rows
from suora.data.files.cells import Row
from suora.data.files.conventions import Table
from suora.data.files.description import option
from suora.data.files.layout import Layout
from suora.data.files.numbers import NumberColumn, number_in
from suora.data.files.records import FOOTNOTE, RecordBlock, exclusion, separator
from suora.errors import Caution, SuoraError
from suora.numerics.double_double import Floats, Indices
from suora.wording import counted, shown

_TOTALS = (
    *("total", "totals", "totale", "totaal", "totalt", "subtotal", "sum", "summa", "summe", "suma", "soma", "gesamt"),
    *(
        "insgesamt",
        "gesamtergebnis",
        "zwischensumme",
        "yhteensä",
        "razem",
        "итого",
        "всего",
        "合計",
        "合计",
        "总计",
        "小計",
    ),
)
_MEANS = ("mean", "means", "average", "avg", "mittelwert", "durchschnitt", "moyenne", "keskiarvo", "平均")
_OTHERS = r"median|variance|m(ax|in)imum|st(an)?d(ard)?\.? ?(dev|err)\w*(\.[sp])?|stdevp?|overall|all"
_SHORT = r"min|max|n|count|sd|se|sem|std|var|cv|rsd|mode|range|iqr|[qQ][13]|[257][05]%"  # alone, these are often names
_WORD = re.compile(rf"(?i)(?<!\w)(?:(?P<total>{'|'.join(_TOTALS)})|(?P<mean>{'|'.join(_MEANS)}))(?!\w)")
_PLAIN = re.compile(
    rf"(?i)\W*((grand|sub|overall|column)\W*)?({'|'.join(_TOTALS + _MEANS)}|{_OTHERS})"
    r"(\W*|\W+(all|result|general|général|of .*|\(.*\))\W*)"
)
_NAMES_STATISTIC = re.compile(rf"{_PLAIN.pattern}|\W*(?:{_SHORT})\W*").fullmatch
_LONGEST_LABEL, _LONGEST_CLOSING = 40, 30
_FEW_ROWS = 10  # more than these below a total are another section of the table
_ROWS_TRIED, _MARKS_KEPT, _TELLING_DIGITS = 20, 100, 4


@cache
def _patterns(sep: str, words: tuple[str, ...]) -> tuple[str, str, str]:
    """For a word in its usual letter cases, which is far the quickest to find; a short cell with one; and a word."""
    spellings = sorted({each for word in words for each in (word, word.title(), word.upper())})
    edge, any_word = f"\\x{ord(sep):02x}", "|".join(sorted(words, key=len, reverse=True))
    inside, gap = f'[^{edge}"]{{0,{_LONGEST_LABEL // 2}}}', f"[ :()/=*.&&[^{edge}]]"
    cell = f'(?i)(?:^|{edge})"?(?:{inside}(?:{gap}|-))?(?:{any_word})(?:{gap}{inside})?"?(?:{edge}|$)'
    return f"(?:{'|'.join(spellings)})[^a-zA-Z]", cell, f"(?i){any_word}"


def labelled_rows(block: RecordBlock, layout: Layout, names: Collection[str]) -> dict[str, Indices]:
    """The records with a short cell that speaks of a total or a mean, by that word. `names` are known to be none."""
    highest = np.frombuffer(block.data, np.uint8).max(initial=0)
    words = tuple(word for word in _TOTALS + _MEANS if word not in names and (highest > 127 or word.isascii()))
    start, cell, any_word = _patterns(separator(layout), words)
    if highest < ord("A") or not (text := pl.Series([block.data]).cast(pl.String)).str.contains(start).item():
        return {}
    lines = text.str.split("\n").explode()
    hits = lines.str.contains(cell).arg_true()
    offsets = (lines.str.len_bytes() + 1).cum_sum().gather(hits).to_numpy() - 1
    cells = lines.gather(hits).str.extract_all(cell).list.first()
    found = {each: re.findall(any_word, each)[-1].lower() for each in cells.unique()}
    own, records = cells.replace_strict(found, return_dtype=pl.String), block.starts.searchsorted(offsets, "right") - 1
    return {word: np.unique(records[(own == word).to_numpy()]) for word in set(found.values())}


class Totals:
    """Tells the statistics among the records of one table, from the running sums of the number columns in use."""

    def __init__(self, table: Table, columns: Mapping[str, tuple[int, NumberColumn]], keeps_all: bool) -> None:
        self._table, self._layout, self._columns, self._keeps_all = table, table.layout, columns, keeps_all
        # The sums and the counts of each column: so far, and at each row of statistics.
        self._sums = np.zeros((2, len(columns)))
        self._marks = [self._sums]
        self._are_statistics: dict[str, bool] = {}  # by word
        self._left_out: list[int] = []  # their number and the first line
        self._first_after = 0  # the line of the first row of data since the last statistic
        self._opening: tuple[int, Row] | None = None  # a first row that is called a total

    @property
    def names(self) -> list[str]:
        """The words that have turned out to be names."""
        return [word for word, is_statistic in self._are_statistics.items() if not is_statistic]

    def data_of(
        self, block: RecordBlock, labelled: Mapping[str, Indices], read: Callable[[Indices | slice], Batch]
    ) -> Iterator[Batch]:
        """The records of a block that are data. `read` parses some of them."""
        closing = self._closing(block) if block.is_last else []
        end, is_record = len(block.lines) - len(closing), np.ones(len(block.lines), dtype=bool)
        tried = {word: rows[rows < end] for word, rows in labelled.items() if self._are_statistics.get(word, True)}
        for word, rows in tried.items():
            # A label in a column of numbers is no name, so such a row is no record whatever its values.
            if any(self._is_misplaced(block.row(at, self._layout)) for at in rows[:_ROWS_TRIED].tolist()):
                is_record[rows] = [not self._is_misplaced(block.row(at, self._layout)) for at in rows.tolist()]
                tried[word] = rows[is_record[rows]]
        records = np.flatnonzero(is_record[:end])
        self._leave_out(block.lines[~is_record].tolist())
        if len(records):
            batch = read(slice(end) if len(records) == end else records)
            if not self._keeps_all:
                batch = self._without_statistics(block, batch, records, tried, is_last=block.is_last and not closing)
            yield batch
        if kept := [at for at, row in enumerate(closing, end) if self._is_data(row, int(block.lines[at]), closing)]:
            yield read(np.array(kept))
        if block.is_last:
            self._finish()

    def _label(self, row: Row) -> tuple[int, str] | None:
        """The place and the text of a cell that names a statistic."""
        cells = ((at, cell) for at, cell in enumerate(row.cells) if 0 < len(cell) <= _LONGEST_LABEL + 10)
        return next((each for each in cells if _WORD.search(each[1]) or _NAMES_STATISTIC(each[1])), None)

    def _is_misplaced(self, row: Row) -> bool:
        at, cell = self._label(row) or (self._layout.width, "")
        return self._layout.is_numeric(at) and self._layout.has_values(row) and not cell[:1].isdigit()

    def _closing(self, block: RecordBlock) -> list[Row]:
        """The last records, for as long as they are named like statistics."""
        rows = (block.row(at, self._layout) for at in range(len(block.lines))[: -_LONGEST_CLOSING - 1 : -1])
        closing = list(takewhile(self._label, rows))[::-1]
        return closing[-1:] if len(closing) == _LONGEST_CLOSING or len(closing) > len(block.lines) - 2 else closing

    def _equal(self, row: Row, sums: Floats, is_mean: bool, is_exact: bool = False) -> list[int]:
        """For each filled column in use: how many digits show it to be the statistic of rows that have these sums."""
        found = []
        for (at, column), total, count in zip(self._columns.values(), *sums.tolist(), strict=True):
            if (number := number_in(row.cell(at), column.decimal)) is None or not abs(number) < 1e300:
                continue
            _, digits, exponent = number.as_tuple()
            # The parts of a total may have been rounded after they were added.
            slack = (
                0.0
                if int(exponent) >= 0 and is_exact
                else 0.5
                if is_mean or is_exact or int(exponent) >= 0
                else 0.5 + count**0.5 / 2
            )
            error = abs(float(number) - (total / max(count, 1) if is_mean else total))
            is_equal = count > 1 and error <= slack * 10.0 ** min(int(exponent), 0) + 1e-11 * abs(float(number))
            if number or not is_equal:
                found.append(len(digits) * is_equal)
        return found

    def _adds_up(self, row: Row, sums: Floats, marks: list[Floats], is_closing: bool, is_name: bool = False) -> bool:
        """Whether a row holds the statistic that it names, of all rows above it or of those since an earlier one."""
        word = _WORD.search((self._label(row) or (0, ""))[1])
        if word is None or word["mean"]:
            means = (self._equal(row, sums - mark, True, not is_closing) for mark in (marks[0], *marks[-3:]))
            if any(digits and all(digits) for digits in means):
                return True
        totals = (self._equal(row, sums - mark, False) for mark in (marks[0], *marks[:-_MARKS_KEPT:-1]))
        # Rates and ages do not add up, so one column will do if its digits rule out chance.
        least = _TELLING_DIGITS - (is_closing and not is_name)
        is_total = any(sum(each) >= least or (each and all(each) and not is_name) for each in totals)
        return is_total and not (word and word["mean"])

    def _without_statistics(
        self, block: RecordBlock, batch: Batch, records: Indices, tried: dict[str, Indices], is_last: bool
    ) -> Batch:
        places = {word: records.searchsorted(rows) for word, rows in tried.items() if len(rows)}
        if not (places or is_last):
            self._add(batch, int(block.lines[records[0]]))
            return batch

        def row(place: int) -> Row:
            return block.row(records[place], self._layout)

        terms, lines = self._terms(batch), block.lines[records]
        if not self._sums.any() and any(rows[0] == 0 for rows in places.values()):
            self._opening = int(lines[0]), row(0)
        # A word stands for statistics if most of its first rows add up. The commonest is the likeliest to be a name.
        for word in sorted(places.keys() - self._are_statistics.keys(), key=lambda word: -len(places[word])):
            own = places[word][:_ROWS_TRIED]
            verdicts = self._judge(terms, row, np.concatenate(list(places.values())), own[-1])[0]
            self._are_statistics[word] = 2 * sum(verdicts[place] for place in own.tolist()) >= len(own)
            if not self._are_statistics[word]:
                below = (terms[..., start + 1 : stop].sum(axis=-1) for start, stop in pairwise(own.tolist()))
                opens = [self._adds_up(row(at), sums, [0 * sums], False) for at, sums in zip(own, below, strict=False)]
                if sum(opens) > max(len(opens) // 2, 1):
                    raise self._question(row(own[0]), lines[places[word]].tolist(), "and totals the rows below it")
                del places[word]
        is_data = np.ones(len(records), dtype=bool)
        if places:
            verdicts, self._marks = self._judge(terms, row, np.concatenate(list(places.values())), len(records))
            if failed := [place for place, adds_up in verdicts.items() if not adds_up]:
                raise self._question(
                    row(failed[0]), lines[failed].tolist(), "but unlike others so called does not add up"
                )
            is_data[list(verdicts)] = False
        if is_last and is_data[-1]:
            above = self._sums + terms[..., :-1][..., is_data[:-1]].sum(axis=-1)
            is_data[-1] = not self._is_unnamed_total(row(len(records) - 1), int(lines[-1]), above)
        self._sums = self._sums + (terms if is_data.all() else terms[..., is_data]).sum(axis=-1)
        if is_data.all():
            self._first_after = self._first_after or int(lines[0])
            return batch
        self._leave_out(lines[~is_data].tolist())
        self._first_after = int(np.append(lines, 0)[np.flatnonzero(~is_data)[-1] + 1])
        return rows_of(batch, np.flatnonzero(is_data))

    def _judge(
        self, terms: Floats, row: Callable[[int], Row], places: Indices, last: int
    ) -> tuple[dict[int, bool], list[Floats]]:
        """If the rows at some places are statistics: whether each adds up, as far as the `last`; and the new marks."""
        verdicts, marks, sums, start = {}, list(self._marks), self._sums, 0
        for place in np.unique(places[places <= last]).tolist():
            sums, start = sums + terms[..., start:place].sum(axis=-1), place + 1
            verdicts[place] = self._adds_up(row(place), sums, marks, False)
            marks.append(sums)
        return verdicts, [marks[0], *marks[1:][-_MARKS_KEPT:]]

    def _terms(self, batch: Batch) -> Floats:
        """What each row adds to the sums and to the counts."""
        terms = np.zeros((*self._sums.shape, batch.n_rows))
        for values, counts, name in zip(*terms, self._columns, strict=True):
            counts[:] = is_there = ~missing_rows(column := batch.numbers(name))
            np.copyto(values, column.values, where=is_there)
        return terms

    def _add(self, batch: Batch, line: int) -> None:
        more = np.zeros(self._sums.shape)
        for place, column in enumerate(map(batch.numbers, self._columns)):
            more[:, place] = column.values.sum(dtype=np.float64), batch.n_rows
            if column.missing is not None or np.isnan(more[0, place]):
                is_there = ~missing_rows(column)
                more[:, place] = column.values[is_there].sum(dtype=np.float64), np.count_nonzero(is_there)
        self._sums, self._first_after = self._sums + more, self._first_after or line

    def _is_unnamed_total(self, row: Row, line: int, above: Floats) -> bool:
        layout, where = self._layout, self._table.file.line(line)
        has_gap = "" in map(row.cell, range(layout.named_width))
        # With no gap to show for it, chance must be ruled out: 0, 1, 2, 3 ends in its own total.
        is_sum = np.count_nonzero(self._equal(row, above, False, True)) > 1 and above[1].max() > (2 if has_gap else 3)
        is_named = is_sum and any(row.cell(at) for at in range(layout.named_width) if layout.kind(at) == "text")
        if is_named:
            self._table.note(
                Caution(f"The last row, on {where}, equals the sums of the others. It has a name, so it was kept.")
            )
        elif any(FOOTNOTE.match(cell) and layout.cells(at).count(cell) < 2 for at, cell in enumerate(row.cells[:1])):
            self._table.note(
                Caution(f"The last row, on {where}, reads like a footnote but is a whole record, so it was kept.")
            )
        return bool(is_sum) and not is_named

    def _is_name(self, row: Row) -> bool:
        """Whether rows of data have this label too."""
        at, label = self._label(row) or (0, "")
        word = _WORD.search(label)
        is_statistic = self._are_statistics.get(word[0].lower()) if word else None
        return self._layout.cells(at).count(label) > 1 if is_statistic is None else not is_statistic

    def _is_data(self, row: Row, line: int, closing: list[Row]) -> bool:
        """For one of the `closing` rows."""
        label, is_name = (self._label(row) or (0, ""))[1], self._is_name(row)
        word, is_plain = _WORD.search(label), _PLAIN.fullmatch(label)
        if self._keeps_all and not self._is_misplaced(row):
            return True
        # A firm called Total may have a grand total below it, but then chance must be ruled out.
        is_called = word["total"] or not is_name if word else is_plain and not is_name
        if self._is_misplaced(row) or (is_called and self._adds_up(row, self._sums, self._marks, True, is_name)):
            self._leave_out([line])
            self._marks, self._first_after = [*self._marks, self._sums], 0
            return False
        labels = {(self._label(other) or (0, ""))[1] for other in closing}
        is_block = not (word or any(map(self._is_name, closing))) and sum(map(str.isalpha, labels)) > 1
        if not is_name and (is_plain or is_block or (self._left_out and not self._first_after)):
            lines = list(range(line, line + len(closing) - closing.index(row)))
            raise self._question(row, lines, "but does not total or average the rows above it")
        if word and not is_name:
            where = self._table.file.line(line)
            self._table.note(Caution(f"The row on {where} says {shown(label)} but does not add up, so it was kept."))
        self._sums = self._sums + self._row_terms(row)
        self._first_after = self._first_after or line
        return True

    def _row_terms(self, row: Row) -> Floats:
        numbers = [number_in(row.cell(at), column.decimal) for at, column in self._columns.values()]
        return np.array([[float(each or 0) for each in numbers], [each is not None for each in numbers]])

    def _leave_out(self, lines: list[int]) -> None:
        if lines:
            count, first = self._left_out or (0, lines[0])
            self._left_out = [count + len(lines), first]

    def _finish(self) -> None:
        file = self._table.file
        if self._opening:
            line, row = self._opening
            if self._adds_up(row, self._sums - self._row_terms(row), self._marks[:1], False):
                raise self._question(row, [line], "and totals the rows below it")
        n_below = int((self._sums - self._marks[-1])[1].max(initial=0))
        if self._first_after and len(self._marks) > 1 and 0 < n_below <= _FEW_ROWS:
            lines = range(self._first_after, self._first_after + n_below)
            raise SuoraError(
                f"The rows from {file.line(lines[0])} on stand below the last total or mean. If they are no data, "
                f"leave them out: {exclusion(file, *lines)}. If they are, leave out the totals instead, or keep "
                f"every record: {option('keep_totals', True)}."
            )
        if self._left_out:
            count, first = self._left_out
            self._table.note(
                f"{counted(count, 'row')} of totals or other statistics, from {file.line(first)}, left out."
            )

    def _question(self, row: Row, lines: list[int], finding: str) -> SuoraError:
        file, label = self._table.file, (self._label(row) or (0, ""))[1]
        return SuoraError(
            f"The row on {file.line(lines[0])} says {shown(label)} {finding}. If it is no data, leave it out: "
            f"{exclusion(file, *lines)}. To keep every record: {option('keep_totals', True)}."
        )
