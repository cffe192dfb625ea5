"""The formula language apart from any data: R's algebra, term names, errors, limits and the round trip."""

import contextlib
import random

import formulaic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suora import SuoraError
from suora.formula import tree
from suora.formula.terms import expand, parse
from suora.formula.tree import Factor, Name
from suora.formula.unparse import label_of, quote, unparse

COLUMNS = ("a", "y", "b", "c")


def model(text, columns=COLUMNS):
    return expand(parse(text), {}, columns)


def labels(text, columns=COLUMNS):
    formula = model(text, columns)
    return ["1"] * formula.intercept + [":".join(map(label_of, term)) for term in formula.terms]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("1", "1"),
        ("a + b + a", "1 a b"),
        ("a:b + c", "1 c a:b"),
        ("b:a + a + a:b", "1 a b:a"),
        ("a * b * c", "1 a b c a:b a:c b:c a:b:c"),
        ("(a + b):(c + d)", "1 a:c a:d b:c b:d"),
        ("(a + b + c + d)^2", "1 a b c d a:b a:c a:d b:c b:d c:d"),
        ("(a + b + c)**3 - a:b:c", "1 a b c a:b a:c b:c"),
        ("(a + b)^9", "1 a b a:b"),
        ("a / b / c", "1 a a:b a:b:c"),
        ("(a + b) / c", "1 a b a:b:c"),
        ("a / (b + c)", "1 a a:b a:c"),
        ("a + b %in% a", "1 a a:b"),
        ("a:a", "1 a"),
        ("a - a + b + a", "1 b a"),
        ("a * b - (a + b)", "1 a:b"),
        ("0 + a", "a"),
        ("a - 1", "a"),
        ("-1 + a", "a"),
        ("a + -1", "a"),
        ("a - 1 + 1", "1 a"),
        ("a - 0", "1 a"),
        (".", "1 a b c"),
        ("c + .", "1 c a b"),
        (". - b", "1 a c"),
        (". + log(a)", "1 a b c log(a)"),
        (". - log(a)", "1 a b c"),
        (". + a:b", "1 a b c a:b"),
        (".^2 - a:b", "1 a b c a:c b:c"),
        (". + C(a)", "1 b c C(a)"),
        (". - C(a)", "1 b c"),
        (". + C(a):b", "1 b c C(a) b:C(a)"),
        (". - a + log(b) + C(a)", "1 b c log(b) C(a)"),
        ("a^2 + a**2 + I(a ^ 2) + (a)^2", "1 a^2"),
        ("a + I(a)", "1 a"),
        ("log(a)^2 + a^-1 + a^0.5:b", "1 log(a)^2 a^-1 a^0.5:b"),
        ("I(a / b) + I(a / 1e6) + log(a + 1)", "1 I(a/b) I(a/1e6) log(a+1)"),
        ("I(a - (b - c)) + I((a - b) - c)", "1 I(a-(b-c)) I(a-b-c)"),
        ("I(-a^2) + I((-a)^2) + I(2^a^b)", "1 I(-a^2) I((-a)^2) I(2^a^b)"),
        ("poly(a, 3) + poly(a, degree = 3, raw = TRUE)", "1 poly(a,3)"),
        ("factor(a) + C(a)", "1 C(a)"),
        ("C + I + I(I^2) + C(C) + log(log)", "1 C I I^2 C(C) log(log)"),
        ("Solar.R + _x + .x1 + pinta_älä + मूल्य + 価格", "1 Solar.R _x .x1 pinta_älä मूल्य 価格"),
    ],
)
def test_terms_and_their_order(terms, expected):
    assert labels(f"y ~ {terms}") == expected.split()


def test_dot_leaves_out_every_column_of_the_response():
    assert labels("log(y / a) ~ .") == ["1", "b", "c"]


def test_two_spellings_of_one_column_are_one_variable():
    formula = expand(parse("Y ~ A + a + . - B"), {"Y": "y", "A": "a", "a": "a", "B": "b"}, COLUMNS)
    assert (formula.response, formula.terms) == (Name("y"), ((Name("a"),), (Name("c"),)))


@pytest.mark.parametrize(
    ("written", "level"), [('"a b"', "a b"), ("'it\\'s'", "it's"), ("2008", "2008"), ("07", "07"), ("-1", "-1")]
)
def test_reference_level_keeps_its_text(written, level):
    assert model(f"y ~ C(a, ref={written})").terms == ((Factor("a", level),),)


@pytest.mark.parametrize(
    ("text", "values", "factors", "numbers", "unread"),
    [
        ("log(y) ~ a + C(b) + poly(c, 2) + I(d / e)", "yacde", "b", "ycde", ""),
        ("y ~ . - a", "y", "", "y", "a"),
        ("y ~ a + b - b", "ya", "", "y", "b"),
        ("y ~ .^2 - a:b", "yab", "", "y", ""),
        ("y ~ . - log(a)", "ya", "", "y", ""),
        ("y ~ . + C(a)", "y", "a", "y", ""),
    ],
)
def test_only_the_columns_that_the_model_uses_are_read(text, values, factors, numbers, unread):
    request = parse(text).request
    assert (request.values, request.labels, request.unread) == (tuple(values), tuple(factors), tuple(unread))
    assert (request.numbers, request.rest) == (set(numbers), "." in text)


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("y ‸= x", "no ~"),
        ("‸~ x", "no response"),
        ("y ~ x ‸~ z", "second ~"),
        ("y ~ x +‸", "ends too soon"),
        ("y ~ a + ‸* b", "lacks a name"),
        ("y ~ (a + b‸", "never closed"),
        ("y ~ a‸)", "closes no bracket"),
        ("y ~ ‸`a b", "never closed"),
        ("y ~ fixed ‸acidity", "backticks"),
        ('y ~ ‸"a b"', "backticks"),
        ("y ~ ‸2019", "backticks"),
        ("y ~ a ‸− b", "cannot hold"),
        ("y ~ a | b ‸| c", "y ~ x | firm + year"),
        ("y ~ ‸np.log(x)", "Did you mean log()"),
        ("y ~ ‸__import__('os')", "log1p, exp, sqrt"),
        ("y ~ sqrt(x, ‸2)", "one argument"),
        ("y ~ ‸2 * x", "I("),
        ("y ~ (x - ‸1)^2", "I("),
        ("y ~ ‸I(2)", "no column"),
        ("y ~ ‸poly(x)", "degree"),
        ("y ~ poly(x, ‸2.5)", "whole number"),
        ("y ~ poly(x, ‸0)", "whole number"),
        ("y ~ poly(x, 2, raw=‸FALSE)", "plain powers"),
        ("y ~ C(x, ‸base=1)", "ref="),
        ("y ~ C(‸x + 1)", "column's name"),
        ("y ~ log(‸C(x))", "several columns"),
        ("y ~ log(‸.)", "dot"),
        ("y ~ I(‸a:b)", "interaction"),
        ("y ~ I(x * ‸1e999)", "too large"),
    ],
)
def test_error_points_at_the_place_and_says_what_to_do(marked, words):
    text = marked.replace("‸", "")
    with pytest.raises(SuoraError) as caught:
        parse(text)
    assert words in str(caught.value)
    assert str(caught.value).splitlines()[1:3] == [f"    {text}", " " * (4 + marked.index("‸")) + "^"]


@pytest.mark.parametrize(
    ("text", "words"), [("y ~ 0", "nothing to fit"), ("y ~ a + y", "is the response"), ("y ~ .", "no other")]
)
def test_formula_without_a_sensible_model_is_refused(text, words):
    with pytest.raises(SuoraError, match=words):
        model(text, ("y",))


def test_error_shows_no_control_character():
    with pytest.raises(SuoraError) as caught:
        parse("y ~ a\x1b[2J")
    assert "\x1b" not in str(caught.value)


def joined(operator, number):
    return operator.join(f"x{index}" for index in range(number))


PAST_A_LIMIT = {
    "length": "y ~ " + "x" * tree.MAX_LENGTH,
    "operators": "y ~ x" + "+x" * (tree.MAX_OPERATORS + 1),
    "brackets": "y ~ " + "(" * 5000 + "x" + ")" * 5000,
    "functions": "y ~ " + "log(" * 5000 + "x" + ")" * 5000,
    "signs": "y ~ " + "-" * 5000 + "x",
    "tower": "y ~ x" + "^x" * 5000,
    "arithmetic": f"y ~ I({joined('+', 5000)})",
    "degree": "y ~ poly(x, 1000000000)",
    "power": "y ~ x^1000000000",
    "power of a power": "y ~ poly((x^10)^2, 10)",
    "product": f"y ~ {joined('*', 40)}",
    "crossing": f"y ~ ({joined('+', 2000)})^9",
    "interaction": f"y ~ {joined(':', 5000)}",
    "repeats": "y ~ ." + "+." * 1000,
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_formula_past_a_limit_is_refused(kind):
    with pytest.raises(SuoraError, match="limit"):
        model(PAST_A_LIMIT[kind], [f"x{index}" for index in range(2000)])


def test_deepest_formula_allowed_survives_the_round_trip():
    formula = model("y ~ " + "abs(" * tree.MAX_NESTING + "x" + ")" * tree.MAX_NESTING)
    assert model(unparse(formula)) == formula


def test_dot_of_five_thousand_columns_survives_the_round_trip():
    formula = model("y ~ .", [f"a rather long name, as surveys give their questions ({n})" for n in range(5000)])
    assert len(formula.terms) == 5000
    assert model(unparse(formula)) == formula


@given(st.text(), st.text())
def test_any_name_and_level_survive_the_round_trip(name, level):
    formula = model(f"log({quote(name)}) ~ {quote(name)}")
    assert formula.terms == ((Name(name),),)
    factor = type(formula)(formula.response, ((Factor(name, level),),), intercept=True)
    assert model(unparse(factor)) == factor


def random_terms(rng, leaf, operators, depth):
    if depth == 0 or rng.random() < 0.2:
        return leaf()
    left, right = (random_terms(rng, leaf, operators, depth - 1) for _ in range(2))
    shape = rng.choice(["{} {} {}", "{} {} {}", "({} {} {})"])
    return shape.format(left, rng.choice(operators), right)


def random_formula(rng):
    def arithmetic():
        return random_terms(rng, lambda: rng.choice(["a", "-b", "`c d`", "2", "-0.1", "1e-7", "exp(a)"]), "+-*/^", 2)

    def variable():
        return rng.choice([*"abc.", f"I({arithmetic()})", f"poly({arithmetic()}, 2)", "C(a, ref='1')", "(b + .)^2"])

    return f"{arithmetic()} ~ {rng.choice(['', '0 + '])}{random_terms(rng, variable, '++-*:/', 3)}"


def test_written_formula_reads_back_equal():
    rng, checked = random.Random(1), 0
    for _ in range(500):
        try:
            formula = model(random_formula(rng))
        except SuoraError:
            continue
        assert model(unparse(formula)) == formula
        checked += 1
    assert checked > 200


def test_terms_agree_with_formulaic():
    rng = random.Random(2)
    for _ in range(200):
        terms = random_terms(rng, lambda: rng.choice("abcdef"), "++-*:", 3)
        theirs = {frozenset(map(str, term.factors)) for term in formulaic.Formula(terms)}
        assert {frozenset(label.split(":")) for label in labels(f"y ~ {terms}")} == theirs, terms


PIECES = [*"~+-*/:^.(),=`'\"\\ \n\x00ä01", "**", "%in%", "1e999", "C(", "I(", "poly(", "log(", "ref=", "a", "\ud800"]


def damaged_formula(rng):
    text = list(random_formula(rng))
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text))
        text[start : start + rng.randint(0, 2)] = rng.choices(PIECES, k=rng.randint(0, 2))
    return "".join(text)


def test_any_text_gives_a_formula_or_a_suora_error():
    rng, formulas = random.Random(3), []
    for _ in range(2000):
        with contextlib.suppress(SuoraError):
            formulas.append(model(damaged_formula(rng)))
    assert 100 < len(formulas) < 1900
    assert [model(unparse(formula)) for formula in formulas] == formulas
