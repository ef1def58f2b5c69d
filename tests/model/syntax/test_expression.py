import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.model.errors import InputError
from treadle.model.expressions import And, Compare, Has, Not, Or, quoted
from treadle.model.syntax.expression import parse_expression
from treadle.model.syntax.mappings import parse_configured, parse_mappings
from treadle.model.syntax.placement import parse_placement


def test_not_binds_before_and_and_that_before_or():
    assert parse_expression("a or not b and c") == Or((Has("a"), And((Not(Has("b")), Has("c")))))


@pytest.mark.parametrize(
    "text", ["a==1 && !b || c in [x,y]", "(a = '1' AND NOT b) OR c IN (x, \"y\")", "\ta=1\nand not(b)or c in(x,y) "]
)
def test_other_spellings_mean_the_same(text):
    assert str(parse_expression(text)) == "(a = 1 and not b) or c in (x, y)"


@pytest.mark.parametrize("name", ["note", "order", "android", "in.use", "not-ready", "p.q/or"])
def test_a_name_may_begin_like_a_keyword(name):
    assert parse_expression(f"x and {name}") == And((Has("x"), Has(name)))


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("", 1, "expected a name"),
        ("os = ", 5, "expected a value"),
        ("os = debian and", 16, "expected a name"),
        ("os = Rocky Linux", 12, "expected 'and', 'or' or the end"),
        ("(a or b", 8, r"expected '\)'"),
        ("os = 'debian", 6, "this quote is never closed"),
        ("cuda => 12", 7, "expected a value"),
        ("__import__('os')", 1, "expected a name"),
    ],
)
def test_a_syntax_error_points_at_its_column(text, column, cause):
    with pytest.raises(InputError, match=cause) as caught:
        parse_expression(text)
    assert caught.value.place == f"column {column}"
    assert str(caught.value).endswith("\n  " + " " * (column - 1) + "^")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("not " * 4000 + "a", "more than 32 deep"),
        ("(a or " * 2000 + "b" + ")" * 2000, "more than 32 deep"),
        ("a" * 20_000, "the limit is 16,384"),
        ("a in (" + "1," * 5000 + "1)", "the limit is 4,096"),
    ],
    ids=["negations", "brackets", "characters", "terms"],
)
def test_limits(text, limit):
    with pytest.raises(InputError, match=limit):
        parse_expression(text)


@given(st.text(st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" \\\"'"), max_size=20))
def test_a_quoted_value_holds_any_printable_text(value):
    assert parse_expression(f"a = {quoted(value)}") == Compare("a", "in", (value,))


PIECES = [*"a1(),:;=!<'\"/#\\ \né", "and", "not ", " in ", "AND(", "a(1)", "in,node,", "cardinality,", "(size)"]


@pytest.mark.parametrize(
    "parse",
    [
        parse_expression,
        parse_configured,
        lambda text: parse_mappings(f"h:{text}", warn=str),
        lambda text: parse_placement(hadoop_spec=text),
    ],
)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_is_read_or_refused_with_a_cause(parse, text):
    try:
        outcome = parse(text)
    except InputError as error:
        assert error.cause
    else:
        assert outcome or not text.strip(": \n")
