"""CEL gives what its specification says, keeps long numbers, and cannot run for ever."""

import random
import re
from decimal import Decimal

import cel
import pytest

from runs.config.document import Document, parse
from runs.config.fields import STORED
from runs.config.problems import InvalidDocument
from runs.core.cel import expressions
from runs.core.cel.expressions import ExpressionError, evaluate, evaluate_json
from runs.core.format import entries as e
from runs.core.tools.call_history import CallHistory
from runs.core.tools.call_searches import searches_in
from runs.core.values import costly_work
from runs.core.values.jsontext import dumps
from tests.support.world import schema

LATE = "timestamp('2027-01-01T23:00:00-05:00')"
NANOSECONDS = "2027-01-01T00:00:00.123456789Z"
ICCID, NEXT_ICCID = 89441000301234567891, 89441000301234567892
WEI = Decimal("1.123456789012345678")


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (f"{LATE}.getHours()", 4),
        (f"[{LATE}.getDate(), {LATE}.getDayOfWeek(), {LATE}.getDayOfYear()]", [2, 6, 1]),
        (f"{LATE}.getHours('America/New_York')", 23),
        (f"{LATE}.getMinutes('+05:45')", 45),
        (f"string({LATE})", "2027-01-02T04:00:00Z"),
        (f"timestamp(int({LATE})) == {LATE}", True),
        ("[duration('1.234s').getMilliseconds(), duration('-90m').getHours()]", [234, -1]),
        ("string(duration('90m'))", "5400s"),
        ("[size('Привет'), 'é😀'.size(), size(b'\\xff'), size({'a': 1}) + 1]", [6, 2, 1, 2]),
        (
            r"['５'.matches('\\d'), 'é'.matches('[\\w]'), matches('5', '^\\d$')]",
            [False, False, True],
        ),
        (
            "[string(true), string(12.5), string(1e21), string(2.0)]",
            ["true", "12.5", "1" + "0" * 21, "2"],
        ),
        ("[{}, {'a': 1}].exists(x, x.a == 1)", True),
        ("[{}, {'a': 1}].all(x, x.a == 2)", False),
        ("[1, 2, 3].map(x, x > 1, x * 2)", [4, 6]),
        ("[[1, 2], [3]].map(x, x.filter(x, x > 1).size())", [1, 1]),
        ("[1, 2].exists_one(x, [2].all(y, y == x))", True),
        ("{'b': 1, 'a': 2}.map(key, key)", ["a", "b"]),
        ("type(1) == int && bool('true')", True),
        ("' Ana@Shop.EXAMPLE '.trim().lowerAscii().split('@')[1].substring(0, 4)", "shop"),
        ("'size(x.map(a, b))' + r'\\' // size(\n + '''it's'''", "size(x.map(a, b))\\it's"),
        (
            "[money(1250), money(-5), money(1250, 0), money(1250, 3)]",
            ["12.50", "-0.05", "1250", "1.250"],
        ),
        ("[cents(19.99), cents('1100.5'), cents(3)]", [1999, 110050, 300]),
        ("[sum([0.1, 0.2]), sum([1, 2]), max([1, 2.5])]", [0.3, 3, 2.5]),
        (f"string(duration('1h30m') + {LATE})", "2027-01-02T05:30:00Z"),
        ("string(timestamp('2027-01-01T01:00:00.123456789+01:00'))", NANOSECONDS),
        (f"type({LATE}) == google.protobuf.Timestamp", True),
        (f"[duration('1h')].map(d, [{LATE}].map(t, (d + t).getHours()))", [[5]]),
        (f"[{LATE}.getHours() + -1 + 2, {{1: 'a', 2u: 'b'}}[2]]", [5, "b"]),
        (f"[1].map(n, {LATE}.getHours(){' + n' * 60})", [64]),
        ("duration('5µs') == duration('5000ns')", True),
        ("[[7, 8][1.0], {1: 'a'}[1.0], {1u: 'b'}[1], {'k': 'c'}['k' + '']]", [8, "a", "b", "c"]),
        ("[1.0 in {1: 'a'}, 1.5 in {1: 'a'}, 1 in {'1': 'a'}]", [True, False, False]),
        ("[{'a-b': 1}].map(m, [m.`a-b`, has(m.`a-b`), has(m.`c/d`)])", [[1, True, False]]),
        ("[1, 2].map(n, uint(n)).filter(n, n % 2u == 0u).map(n, size('é') + int(n))", [3]),
        ("string(timestamp('2016-12-31T23:59:60Z'))", "2016-12-31T23:59:60Z"),
        ("optional.of({'a': 1})['b' + ''].orValue(0)", 0),
        ("[{'timestamp': 'a'}].map(e, " + " + ".join(["e.timestamp"] * 80) + ")", ["a" * 80]),
        ("[-9223372036854775808, 1 - -(2), --3]", [-(2**63), 3, 3]),
    ],
)
def test_an_expression_has_the_value_that_the_specification_gives(source, value):
    assert evaluate(source) == value


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("[{}, {'a': 1}].exists(x, x.a == 2)", "needs the field 'a'"),
        ("[{}, {'a': 1}].filter(x, x.a == 1)", "needs the field 'a'"),
        ("[1].all(x, x)", "wrong type"),
        ("size(1) > 0", "wrong type"),
        ("money(12.5)", "whole cents"),
        ("cents(0.001)", "more than 2 decimal places"),
        (f"{LATE}.getHours('Mars/Olympus')", "not a time zone"),
        ("-false", "wrong type"),
        ("-(-9223372036854775808)", "does not fit in 64 bits"),
        ("{0: 1, 0u: 2}[0.0]", "the same key twice"),
        ("duration('1h30')", "'1h30' is not a duration"),
        ("duration('1h 30m')", "is not a duration"),
        ("duration('320000000000s')", "over 292 years"),
        (f"{LATE} + {LATE}", "wrong type$"),
        ("{'duration': 2}.duration * 1.5", r"write double\(x\)"),
        ("[7, 8][0.5]", "wrong type"),
        ("{'a': 1}['b' + '']", "needs the field 'b'"),
        ("{'a': 1, 'b': 2, 'a' + '': 3}", "the same key twice"),
        ("'abc'.charAt(true)", "wrong type"),
        ("`a` + 1", "not valid CEL"),
    ],
)
def test_an_expression_that_has_no_value_says_why(source, words):
    with pytest.raises(ExpressionError, match=words):
        evaluate(source)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("r.a", ICCID),
        ("{'id': r.b, 'amount': r.wei}", f'{{"amount":{WEI},"id":{NEXT_ICCID}}}'),
        ("[r.a, r.b].filter(x, x != r.a)", f"[{NEXT_ICCID}]"),
        ("'sim-' + string(r.b) + '/' + string(r.wei)", f'"sim-{NEXT_ICCID}/{WEI}"'),
        ("[r.a == r.b, r.a < r.b, r.a > 5, r.wei > 1]", "[false,true,true,true]"),
        ("money(r.a)", '"894410003012345678.91"'),
        ("cents(r.wei, 18)", 1123456789012345678),
    ],
)
def test_a_long_number_passes_unchanged(source, text):
    assert evaluate_json(source, r={"a": ICCID, "b": NEXT_ICCID, "wei": WEI}) == str(text)


def test_long_decimals_that_cannot_be_told_apart_are_refused_by_name():
    pair = [WEI, WEI + Decimal("1e-18")]
    assert evaluate("r.map(x, x)", r=pair) == pair
    with pytest.raises(ExpressionError, match=f"{WEI} and .* too many digits"):
        evaluate("[r[1]]", r=pair)


def test_a_template_prints_large_and_small_numbers_in_full():
    numbers = {"a": 1e23, "b": ICCID, "c": Decimal("0.000000123456789012345678")}
    assert expressions.fill("{r.a} {r.b} {r.c}", r=numbers).split() == [
        "1" + "0" * 23,
        str(ICCID),
        "0.000000123456789012345678",
    ]


OPERATORS = ["+", "-", "*", "/", "%", "==", "!=", "<", "in", "&&", "||"]
FORMS = [
    *(f"# {operator} #" for operator in OPERATORS),
    *("(#)", "!#", "- #", "# ? # : #", "[#, #]", "{'a': #, 'b': #}", "{#: #}", "#[#]", "#.a"),
    *("#.map(x, #)", "#.filter(x, #)", "has(m.a)", "size(#)", "int(#)", "uint(#)", "double(#)"),
]
LEAVES = ["1", "0", "2u", "1.5", "'a'", "true", "false", "x", "m", "l", "duration('1s')", LATE]


def test_what_the_library_alone_evaluated_keeps_its_value():
    chance, known, compared = random.Random(1), {"x": 3, "m": {"a": 1}, "l": [1, 0]}, 0

    def made(depth):
        form = chance.choice(FORMS if depth and chance.random() < 0.7 else LEAVES)
        return re.sub("#", lambda _: made(depth - 1), form)

    for source in {made(3) for _ in range(5000)}:
        try:
            value = cel.evaluate(source, known)
        except Exception:
            continue
        try:
            ours = evaluate(source, **known)
        except ExpressionError:
            # The library negates a boolean.
            assert "- " in source, source
            continue
        # The library loops over a map's keys in any order.
        if "}." not in source:
            assert ours == value, source
            compared += 1
    assert compared > 300


def test_a_long_list_is_filtered_whole():
    rows = [{"amount": n % 2} for n in range(20_000)]
    assert evaluate("size(input.filter(r, r.amount > 0))", input=rows) == 10_000
    assert evaluate("size(input.filter(r, uint(r.amount) > 0u))", input=rows) == 10_000


def test_an_expression_that_takes_too_long_is_stopped_and_named(monkeypatch):
    run = costly_work.run
    monkeypatch.setattr(costly_work, "run", lambda *given: run(*given, seconds=0.3))
    source = "x.exists(a, x.exists(b, x.exists(c, a + b + c < 0))) || true"
    with pytest.raises(ExpressionError, match=r"`x\.exists.*` took more than 0\.3 seconds"):
        evaluate(source, x=list(range(1000)))


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ('args["cnets"] > 5', "args.cnets"),
        ("args.cents.toLowerCase() == 'a'", "the nearest is `lowerAscii`"),
        ("calls.exists(c, true) && c.tool == 'a'", "uses `c`"),
        ("args.cents == 89441000301234567891", "Compare a long number as text"),
        ("args.cents in [1.5, 89441000301234567891.0]", "which CEL would round"),
        ("timestamp(args.order) + duration('1h30') > timestamp(0)", "is not a duration"),
        ("timestamp(args.order).getHours('Europe/Madird') > 8", "is not a time zone"),
    ],
)
def test_apply_catches_a_misspelt_name(world, when, words):
    with pytest.raises(InvalidDocument, match=words):
        world.rule("typo", "deny", when=when)


def test_a_triggers_unknown_function_is_refused_but_a_stored_one_loads():
    data = {"triggers": {"it": {"agent": "a", "cron": "0 2 * * *", "input": "time.toLowerCase()"}}}
    with pytest.raises(InvalidDocument, match="the nearest is `lowerAscii`"):
        parse(data)
    assert Document.model_validate(data, context=STORED).triggers["it"].kind == "cron"


def test_apply_catches_a_misspelt_argument_in_a_tools_expression():
    http = {"method": "POST", "url": "http://127.0.0.1:1/"}
    tool = {"description": "x", "input_schema": schema(amount="number"), "http": http}
    with pytest.raises(InvalidDocument, match="the nearest is `amount`"):
        parse({"tools": {"pay": tool | {"unique": "args['amuont']"}}})


THIRD_REFUND = "size(calls.filter(c, c.tool == 'refund' && c.outcome != 'not_sent')) >= 2"
LOOK_FIRST = (
    "!calls.exists(c, c.tool == 'get_order' && c.outcome == 'done' && c.args.order == args.order)"
)
NO_MAIL = "calls.exists(c, c.tool == 'read_payroll')"


def trajectory_of(calls):
    made = CallHistory(str)
    for number, (tool, arguments, resolution) in enumerate(calls):
        add_call(made, number, tool, arguments, resolution)
    return made


def add_call(made, number, tool, arguments, resolution):
    made.add(e.CallProposed(call=f"c{number}", tool=tool, arguments=dumps(arguments), key="k"))
    made.add(e.CallResolved(call=f"c{number}", resolution=resolution, text=""))


@pytest.mark.parametrize("when", [THIRD_REFUND, LOOK_FIRST, NO_MAIL])
@pytest.mark.parametrize("tool", ["refund", "get_order", "read_payroll"])
def test_a_documented_rule_is_given_a_few_of_two_thousand_calls(when, tool):
    made = trajectory_of((tool, {"order": str(n)}, "ok") for n in range(2000))
    searches = searches_in(when, args={"order": "1999"}, tool="refund")
    assert len(made.calls_before("next", with_results=False, searches=searches)) <= 3


def test_leaving_calls_out_never_changes_what_a_rule_says():
    def outcome(when, **known):
        try:
            return evaluate(when, **known)
        except ExpressionError:
            return "error"

    rules = [
        *(THIRD_REFUND, LOOK_FIRST, NO_MAIL, f"{THIRD_REFUND} && {LOOK_FIRST}"),
        "size(calls.filter(c, c.tool == tool)) == 2",
        "1 + size(calls.filter(c, c.tool == tool)) > 2 * 2",
        "calls.filter(c, c.tool == tool).size() > 1 + 3",
        "size(calls.filter(c, c.tool == tool && args.order == c.args.order)) > 0",
        "calls.exists_one(c, c.tool == 'refund' && c.args.order == args.order)",
        "calls.exists(c, c.tool == 'refund' || c.verdict == 'denied')",
        "calls.exists(c, c.tool == 'refund' && c.args.order > 1)",
        "calls.exists(c, c.tool != 'refund' && c.args.order != args.order)",
        "calls.filter(c, c.tool == 'refund').map(c, c.args)",
        "[{'order': 2}].exists(args, calls.exists(c, c.args.order == args.order))",
    ]
    chance = random.Random(1)
    values = ["1", "2", 1, 1.0, 2, True, None, ICCID, NEXT_ICCID, WEI, float(WEI), [1]]
    orders = [{}, *({"order": value} for value in values)]
    for _ in range(25):
        made = CallHistory(str)
        for number in range(10):
            tool = chance.choice(["refund", "refund", "get_order", "read_payroll"])
            add_call(made, number, tool, chance.choice(orders), chance.choice(["ok", "denied"]))
            if chance.random() < 0.2:
                edited = dumps(chance.choice(orders))
                made.add(
                    e.CallEdited(call=f"c{chance.randint(0, number)}", arguments=edited, by="a")
                )
            when, known = chance.choice(rules), {"args": chance.choice(orders), "tool": "refund"}
            some, every = (
                made.calls_before("c7", with_results=False, searches=searches)
                for searches in (searches_in(when, **known), None)
            )
            assert outcome(when, calls=some, **known) == outcome(when, calls=every, **known), when
