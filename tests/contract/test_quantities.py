import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.contract.quantities import (
    format_bytes,
    parse_bytes,
    parse_count,
    parse_shape,
    parse_share,
)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1048576", 1 << 20),
        ("1,048,576", 1 << 20),
        ("1_048_576", 1 << 20),
        ("512MiB", 512 << 20),
        (" 0.5 GiB ", 1 << 29),
        ("512mb", 512_000_000),
        ("2 GB", 2_000_000_000),
        ("64 bytes", 64),
        ("512 M", 512_000_000),
        ("512Mi", 512 << 20),
        ("0,5\u00a0GiB", 1 << 29),
        ("0,125 GiB", 1 << 27),
        ("1.125 GiB", 9 << 27),
        ("1,024.5 kB", 1_024_500),
        ("1,024", 1024),
        ("1.048.576", 1 << 20),
        ("1\u202f048\u202f576 B", 1 << 20),
        ("10,48,576", 1 << 20),
        ("1e9", 10**9),
        ("1.5E+3", 1500),
        ("2 gigabytes", 2 * 10**9),
        ("2 mebibytes", 2 << 20),
        ("'8GiB'\u200b", 8 << 30),
    ],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize(
    "text", ["", "MiB", "-1", "-1 MB", "1.5", "1,02", "5 1 MB", "5 km", "8 Mbit", "9" * 99]
)
def test_what_is_not_clearly_a_size_is_not_guessed_at(text):
    assert parse_bytes(text) is None


@pytest.mark.parametrize("text", ["1,024 MiB", "1.024", "4.000"])
def test_a_size_with_two_meanings_is_named(text):
    with pytest.raises(ValueError, match="decimals or a thousands separator"):
        parse_bytes(text)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 1 << 62), st.sampled_from(",_' \u00a0\u2019"))
def test_a_count_may_have_its_thousands_marked(count, mark):
    assert parse_count(f"{count:,}".replace(",", mark)) == count


@pytest.mark.parametrize(
    "text",
    [
        "1x3x1024",
        "1 X 3 \u00d7 1,024",
        "1,3,1024",
        "[1,\u00a03, 1024]",
        "(1, 3, 1024,)",
        "1 3 1024",
        "torch.Size([1, 3, 1024])",
    ],
)
def test_shapes_are_read_as_people_type_them(text):
    assert parse_shape(text) == (1, 3, 1024)


@pytest.mark.parametrize("text", ["", "1,3,1,024", "1xx3", "[1, -1]", "[1, batch]", "1x2.5"])
def test_what_is_not_clearly_a_shape_is_refused(text):
    with pytest.raises(ValueError, match="no shape"):
        parse_shape(text)


def test_a_scalar_has_an_empty_shape():
    assert parse_shape("[]") == parse_shape("()") == ()


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 1 << 50))
def test_a_formatted_size_reads_back_to_three_figures(size):
    assert parse_bytes(format_bytes(size)) == pytest.approx(size, rel=0.006)


def test_a_share_has_one_spelling():
    typed = ("50%", " 50 % ", "50.0%", "050%", "50,0\u00a0%", "50\uff05", "50 percent")
    assert {str(parse_share(text)) for text in typed} == {"50%"}
    assert parse_share("50") is None
