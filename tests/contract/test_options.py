import json
import math

import pytest

from lowtide.contract.errors import BadOption
from lowtide.contract.options import (
    Options,
    alignment_bytes,
    allowed_overhead,
    budget_bytes,
    parse_options,
)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"budgett": "50%"}, "Did you mean budget?"),
        ({"budget": "lots"}, "'lots' is no budget"),
        ({"budget": 0}, "is no budget"),
        ({"budget": True}, "is no budget"),
        ({"max_overhead": 0.1}, "as in 10%"),
        ({"time_limit": math.nan}, "Option time_limit"),
        ({"dims": {"batch": -1}}, "Option dims.batch"),
        ({"dims": {"batch": "32..1"}}, "least size first: 1..32"),
        ({"dims": {"batch": "1.."}}, "as in 8, or 1..32"),
        ({"dims": {"batch": "1..32"}, "freeze_shapes": True}, "leave out freeze_shapes"),
        ({"shapes": {"x": "1xthree"}}, "Option shapes.x"),
        ({"disable": ["pak"]}, "Did you mean pack?"),
        ({"enable": ["pack"], "disable": ["pack"]}, "Both enable and disable name pack"),
        ("{budget: 1}", "not JSON"),
        ({"budget": "1,024 MiB"}, "decimals or a thousands separator"),
        ({"dims": {"batch": "1.000"}}, "decimals or a thousands separator"),
        ('{"seed": 1 /* lucky */}', "line 1 column 12 (char 11), at '/* lucky */}'"),
        ("{'seed': 1}", "double quotes"),
        ('{"seed": 1, "seed": 2}', "'seed' twice, as 1 and 2"),
        ('{"time_limit": NaN}', "time_limit: Input should be a finite number"),
        ("[1]", "one object"),
        pytest.param("[" * 100_000, "not JSON", id="deeply nested"),
    ],
)
def test_a_bad_option_is_named_with_its_fix(given, said):
    with pytest.raises(BadOption) as caught:
        parse_options(given)
    assert said in str(caught.value)


def test_equal_requests_are_equal_however_they_are_spelt():
    spellings = {
        "budget": ("0,5\u00a0MiB", 524288.0),
        "max_overhead": ("12,50 %", "12.5%"),
        "shapes": ({"x": "1x3"}, {"x": [1, 3]}),
        "dims": ({"n": "1,024"}, {"n": 1024}),
        "alignment": ("4 KiB", 4096),
        "iterations": ("1e6", 1_000_000),
        "lifetime_threshold": ("64kb", 64_000),
        "disable": ("pack, order", ["order", "pack"]),
    }
    typed = parse_options({name: pair[0] for name, pair in spellings.items()})
    sent = parse_options(json.dumps({name: pair[1] for name, pair in spellings.items()}))
    assert typed.model_dump_json() == sent.model_dump_json()
    assert parse_options(typed.model_dump_json()) == typed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_options_come_in_any_unicode_encoding(encoding):
    text = '{"dims": {"é": 4e3}}\r\n'
    assert parse_options(text.encode(encoding)).dims == {"é": 4000}


@pytest.mark.parametrize(("budget", "size"), [(None, None), ("25%", 250), ("2kB", 2000)])
def test_a_budget_is_a_size_or_a_share_of_the_baseline(budget, size):
    assert budget_bytes(Options(budget=budget), baseline_bytes=1000) == size


@pytest.mark.parametrize(
    ("given", "overhead"),
    [
        ({}, 0.1),
        ({"budget": "50%"}, math.inf),
        ({"budget": "50%", "max_overhead": "5%"}, 0.05),
        ({"max_overhead": 0}, 0),
    ],
)
def test_a_budget_lifts_the_default_limit_on_overhead(given, overhead):
    assert allowed_overhead(parse_options(given)) == overhead


def test_alignment_defaults_by_kind():
    assert alignment_bytes(Options(), "onnx") == 64
    assert alignment_bytes(Options(), "buffers") == 1
    assert alignment_bytes(Options(alignment=16), "onnx") == 16


@pytest.mark.parametrize("given", ["1..1024", " 1 ... 1,024", [1, 1024], (1, 1024), range(1, 1025)])
def test_a_range_has_one_spelling(given):
    options = parse_options({"dims": {"n": given, "m": "8..8"}})
    assert options.dims == {"n": "1..1024", "m": 8}
    assert parse_options(options.model_dump_json()) == options
