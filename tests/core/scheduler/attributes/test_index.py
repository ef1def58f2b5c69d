"""The parser and the index, against an evaluator that looks at one node at a time and shares no code with them."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.scheduler.attributes.helpers import Table
from treadle.model.attributes import Attribute, AttributeWrite
from treadle.model.devices import Device
from treadle.model.syntax.expression import parse_expression

# Each spelling, with the value that it stands for.
MEANINGS = {
    "string": {"debian": "debian", "Debian": "Debian", "": "", 'a "b" or c': 'a "b" or c', "and": "and"},
    "number": {"-1": -1, "2": 2, "2.0": 2, "2.5": 2.5, "10": 10, "1e1": 10},
    "size": {"512": 512, "1024M": 1024, "1G": 1024, "1.5GiB": 1536, "1t": 1 << 20},
    "version": {"9": (9, 0), "12": (12, 0), "12.0.0": (12, 0), "12.2": (12, 2), "v12.10": (12, 10)},
    "boolean": {"true": True, "YES": True, "false": False, "0": False},
}
OF_HOSTS = {"os": "string", "order": "number", "disk": "size", "cuda": "version", "notable": "boolean"}
OF_GPUS = {"family": "string", "ram": "size", "ecc": "boolean"}
TYPES = OF_HOSTS | {f"gpu.{name}": type_ for name, type_ in OF_GPUS.items()}
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def spellings(type_):
    return st.sampled_from(list(MEANINGS[type_]))


def holdings(types):
    return st.fixed_dictionaries({}, optional={name: spellings(type_) for name, type_ in types.items()})


def leaves(name):
    value = spellings(TYPES[name])
    signs = ["=", "==", "!="] + ([] if TYPES[name] in ("string", "boolean") else list(ORDERINGS))
    return st.one_of(
        st.just(("has", name, [])),
        st.tuples(st.sampled_from(signs), st.just(name), st.lists(value, min_size=1, max_size=1)),
        st.tuples(st.sampled_from(["in", "not in"]), st.just(name), st.lists(value, min_size=1, max_size=3)),
    )


trees = st.recursive(
    st.one_of(*map(leaves, TYPES)),
    lambda inner: st.tuples(st.just("not"), inner) | st.tuples(st.sampled_from(["and", "or"]), inner, inner),
    max_leaves=6,
)
hosts = st.sampled_from("abcde")
steps = st.one_of(
    st.tuples(st.sampled_from(["add", "replace", "remove"]), hosts, holdings(OF_HOSTS)),
    st.tuples(st.just("join"), hosts, st.lists(holdings(OF_GPUS), max_size=3)),
    st.tuples(st.just("leave"), hosts, st.none()),
)


def spelt(tree, outer=0):
    """With no more brackets than precedence needs."""
    match tree:
        case "not", part:
            return f"not {spelt(part, 3)}"
        case (("or" | "and") as word, left, right):
            binding = 1 if word == "or" else 2
            text = f"{spelt(left, binding)} {word} {spelt(right, binding)}"
            return f"({text})" if binding < outer else text
    sign, name, values = tree
    listed = ", ".join(value if value.replace(".", "").isalnum() else f"'{value}'" for value in values)
    return name if sign == "has" else f"{name} {sign} ({listed})" if sign.endswith("in") else f"{name}{sign}{listed}"


def holds(tree, held):
    match tree:
        case "not", part:
            return not holds(part, held)
        case (("or" | "and") as word, left, right):
            return (any if word == "or" else all)([holds(left, held), holds(right, held)])
    sign, name, values = tree
    if name not in held:
        return sign in ("!=", "not in")
    meanings = MEANINGS[TYPES[name]]
    value, wanted = meanings[held[name]], [meanings[text] for text in values]
    if sign == "has":
        return value is not False
    if sign in ORDERINGS:
        return ORDERINGS[sign](value, wanted[0])
    return (value in wanted) != (sign in ("!=", "not in"))


def attributes(held, types):
    return tuple(Attribute(name, value, types[name]) for name, value in held.items())


@settings(max_examples=200)
@given(st.lists(steps, min_size=4, max_size=14), st.lists(trees, min_size=1, max_size=4))
def test_the_index_agrees_with_a_plain_evaluator_after_every_change(changes, questions):
    table, written, gpus = Table(), {host: {} for host in "abcde"}, {}
    expressions = [parse_expression(spelt(tree)) for tree in questions]
    for action, host, held in [("join", host, []) for host in "abc"] + changes:
        if action == "join":
            gpus[host] = [{f"gpu.{name}": value for name, value in each.items()} for each in held]
            devices = [Device("x.com/gpu", str(n), attributes=attributes(each, OF_GPUS)) for n, each in enumerate(held)]
            table.join(host, devices=tuple(devices))
        elif action == "leave":
            if gpus.pop(host, None) is not None:
                table.remove(table.joined[host])
        else:
            table.apply(AttributeWrite(action, {host: attributes(held, OF_HOSTS)}))
            kept = {name: value for name, value in written[host].items() if name not in held}
            written[host] = {"add": kept | held, "replace": held, "remove": kept}[action]
        for tree, expression in zip(questions, expressions, strict=True):
            passing = {
                name: [n for n, device in enumerate(devices or [{}]) if holds(tree, written[name] | device)]
                for name, devices in gpus.items()
            }
            assert sorted(table.matching(expression)) == sorted(name for name in passing if passing[name])
            for name in table.matching(expression):
                wanted = sum(1 << n for n in passing[name]) if gpus[name] else 0
                assert table.unit_mask(expression, table.joined[name]) == wanted


@given(trees)
def test_an_expression_reads_back_as_itself(tree):
    expression = parse_expression(spelt(tree))
    assert parse_expression(str(expression)) == expression
