import re
import shutil
from dataclasses import replace

import pytest

from benchmarks import machine
from benchmarks.__main__ import PAGE, main
from benchmarks.page import read_entries
from benchmarks.probes.records import Figure
from benchmarks.suites import SUITES
from benchmarks.suites.service import SERVICE


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_WATCH_SECONDS", 0.001)
    return tmp_path.joinpath(shutil.copy(PAGE, tmp_path))


def test_the_page_has_a_block_for_each_suite_and_no_other():
    assert re.findall(r"<!-- ([\w-]+) -->", PAGE.read_text()) == list(SUITES)


@pytest.mark.parametrize("suite", SUITES.values(), ids=SUITES)
def test_a_rerun_would_keep_every_row_and_column_of_the_page(suite):
    entries = read_entries(PAGE, suite)
    assert entries
    for entry in entries:
        assert entry.case in suite.cases
        assert entry.cells.keys() <= suite.is_text_by_title.keys()


def test_a_case_that_fails_costs_no_rows(page, monkeypatch, capsys):
    def breaks(_):
        yield Figure("half done", 1)
        raise OSError("the disk is full")

    cases = {"hits": breaks, "small": lambda _: [Figure("slow", 2, at_most=1)]}
    monkeypatch.setitem(SUITES, "service", replace(SERVICE, cases=SERVICE.cases | cases))
    assert main(["service", "--rows", "hits", "sm*", "--page", str(page)]) == 1

    old, new = read_entries(PAGE, SERVICE), read_entries(page, SERVICE)
    assert [(e.case, e.cells["measured"], e.origin) for e in new if e.case != "small"] == [
        (e.case, e.cells["measured"], e.origin) for e in old if e.case != "small"
    ]
    [small] = (entry for entry in new if entry.case == "small")
    assert (small.cells["measured"], small.cells["misses"]) == ("2.00", "its target")
    assert re.search(r"\d+ cores.*lowtide \d.*fastapi \d", small.origin)
    assert "Failed service/hits: OSError: the disk is full" in capsys.readouterr().out


def test_what_is_missing_is_named_and_the_page_stays(page, monkeypatch, capsys):
    monkeypatch.setitem(SUITES, "service", replace(SERVICE, libraries=("an-absent-peer",)))
    assert main(["packing", "service", "--page", str(page)]) == 1
    printed = capsys.readouterr().out
    assert "git clone https://github.com/google/minimalloc" in printed
    assert "needs an-absent-peer" in printed
    assert page.read_bytes() == PAGE.read_bytes()


@pytest.mark.parametrize("words", [["pakcing"], ["packing", "--rows", "minilm"]])
def test_an_unknown_name_is_refused(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert words[-1] in capsys.readouterr().err


def test_a_model_without_its_sample_is_not_replaced(page, tmp_path, capsys):
    (model := tmp_path / "unet.onnx").write_bytes(b"mine")
    assert main(["models", "--rows", "unet", "--models", str(tmp_path), "--page", str(page)]) == 1
    assert "Add unet.npz" in capsys.readouterr().out
    assert model.read_bytes() == b"mine"
