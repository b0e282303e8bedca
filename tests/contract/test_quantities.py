import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.contract.quantities import format_bytes, parse_bytes, parse_share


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
    ],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize("text", ["", "MiB", "-1", "1.5", "1,024", "1e9", "5 parsecs", "9" * 99])
def test_what_is_not_clearly_a_size_is_not_guessed_at(text):
    assert parse_bytes(text) is None


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 1 << 50))
def test_a_formatted_size_reads_back_to_three_figures(size):
    assert parse_bytes(format_bytes(size)) == pytest.approx(size, rel=0.006)


def test_a_share_has_one_spelling():
    assert {str(parse_share(text)) for text in ("50%", "50 %", "50.0%", "050%")} == {"50%"}
    assert parse_share("50") is None
