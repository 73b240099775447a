import pytest

from lib_worker.flow.expressions import ExpressionError, evaluate, parse_text

NAMES = {"input": {"n": 3, "xs": [1, 2], "o": {"items": "mine", "_id": 7, "due-date": None}, "text": "${input.n}"}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${input.xs}", [1, 2]),
        ("${ input.n * 2 - 1 }\n", 5),
        ("n=${input.n}, ${input.xs} ${true}", "n=3, [1, 2] true"),
        ("${input.xs[-1] / 4}", 0.5),
        ("${len(input.xs) > 1 and not false}", True),
        ("${input.o.items}${input.o._id}", "mine7"),
        ("${input.o['due-date'] == null}", True),
        ("${input.o.total if 'total' in input.o else 0}", 0),
        ('${\'}\' + "\\"}"}', '}"}'),
        ("${input.text}", "${input.n}"),
        ("<${input.text}>", "<${input.n}>"),
        ("$${HOME} costs $5", "${HOME} costs $5"),
    ],
)
def test_values(text, value):
    assert evaluate(parse_text(text), NAMES) == value


@pytest.mark.parametrize(
    "source", ["input.xs[2]", "input.n / 0", "input.n.__class__", "'12' * 2", "'%9d' % 2", "1 + 'a'", "[1e308 * 10]"]
)
def test_an_expression_with_no_value_names_itself(source):
    with pytest.raises(ExpressionError) as caught:
        evaluate(parse_text(f"${{{source}}}"), NAMES)
    assert source in str(caught.value)
