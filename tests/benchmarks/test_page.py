from dataclasses import replace

import pytest

from benchmarks.page import BadPage, Entry, read_entries, replace_entries
from benchmarks.suite import Column, Suite

SUITE = Suite(
    name="toy",
    summary="",
    minutes=0,
    case_title="case",
    columns=(Column("note", str, is_text=True), Column("size", str)),
    cases=dict.fromkeys(("a", "b", "c")),
)
BEFORE = "# Größen\r\n\n| prose | table |\n<!-- toy-peers -->\nx <!-- /toy-peers -->\n<!-- toy -->"
AFTER = "<!-- /toy -->\n\nMore prose, with no line end: \\1"


@pytest.fixture
def page(tmp_path):
    (path := tmp_path / "page.md").write_bytes(f"{BEFORE} {AFTER}".encode())
    return path


def block(page):
    text = page.read_bytes().decode()
    assert text.startswith(BEFORE)
    assert text.endswith(AFTER)
    return text[len(BEFORE) : -len(AFTER)].strip().splitlines()


def test_a_column_with_no_figures_is_left_out(page):
    replace_entries(page, SUITE, [Entry("a", {"note": "", "size": "1"}, "Here.")])
    assert block(page) == ["| case | size |", "| --- | --: |", "| a | 1 |", "", "Here."]


def test_rows_that_were_not_measured_again_keep_their_figures_and_their_origin(page):
    replace_entries(page, SUITE, [Entry(case, {"size": "1"}, "Old.") for case in "cbba"])
    replace_entries(page, SUITE, [Entry("b", {"note": "x|y", "size": "2"}, "New.")])
    assert block(page)[2:] == [
        "| a |  | 1 |",
        r"| b¹ | x\|y | 2 |",
        "| c |  | 1 |",
        "",
        "Old.",
        "¹ New.",
    ]

    replace_entries(page, SUITE, [Entry("c", {"size": "3"}, "New.")])
    assert block(page)[2:] == [
        "| a¹ |  | 1 |",
        r"| b | x\|y | 2 |",
        "| c |  | 3 |",
        "",
        "New.",
        "¹ Old.",
    ]


def test_the_rows_of_a_case_that_is_gone_go(page):
    replace_entries(page, SUITE, [Entry(case, {"size": "1"}, "Here.") for case in "ab"])
    replace_entries(page, replace(SUITE, cases={"b": None}), [])
    assert [entry.case for entry in read_entries(page, SUITE)] == ["b"]


@pytest.mark.parametrize(
    "text", ["", "<!-- toy --> prose", "<!-- /toy --><!-- toy -->", 2 * "<!-- toy --><!-- /toy -->"]
)
def test_a_page_with_broken_markers_is_left_alone(page, text):
    page.write_text(text)
    with pytest.raises(BadPage, match="<!-- /toy -->"):
        replace_entries(page, SUITE, [Entry("a", {"size": "1"}, "Here.")])
    assert page.read_text() == text
