import csv
import io

import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.buffers import Buffer, Gap
from lowtide.graph.formats.buffer_csv import read_buffers

HEADER = "id,lower,upper,size\n"


@pytest.mark.parametrize(
    "text",
    [
        "id,lower,upper,size\r\na,0,3,1024\r\n",
        "id,lower,upper,size\ra,0,3,1024",
        "sep=;\nid;lower;upper;size\na;0;3,0;1.024\n",
        "id\tlower\tupper\tsize\na\t0\t3\t1\u00a0024\n",
        "id   lower upper size\na    0     3     1024\n",
        " Size , ID ,Upper,LOWER,note\n 1024 , a ,3,0,hello\n",
        'My buffers, by size\n\nid,lower,upper,size,\n,,,\na,0,3.0,"1,024",\n\n',
        "id,lower,upper,size\na,+0,3.000,1.024E+03\n",
        "buffer_id,begin,end,size\na,0,2,1024\n",
        "id,lower,upper,size,alignment,hint,gaps,offset\na,0,3,1024,1,7,,\n",
        "sep=^\nid^lower^upper^size\na^0^3^1024\n",
        "| id | lower | upper | size |\n|---|--:|--:|:-:|\n| a | 0 | 3 | 1024 |\n",
        "```csv\nid,lower,upper,size\n# the first, and; only, one, of, them\na,0,3,1024\n```\n",
        "# id lower upper size\na 0.000000e+00 3.000000e+00 1.024000e+03\n",
        "Each with id lower upper size\nsize;id;upper;lower\n1024;a;3;0\n",
        "# id,lower,upper,size\nMade,today\nsize,id,upper,lower\n1024,a,3,0",
        "Buffer ID,Lower [step],upper_bound,Size\u00a0(Bytes)\na,0,3,1024\n",
        'name,"Lower\n(step)",upper (inclusive),size in KiB\na,0,2,1\n',
        "id,start,end (exclusive),size (MB),size_bytes,name\na,0,3,0.001,1024,b\n",
        "id lower upper size (KiB)\na 0 3 1\n",
        "id,lower,upper,size\n-,[step],[step],[KiB]\na,0,3,1\n",
        ",id,,lower,upper,size,,\n7,a,,0,3,1024,,a note\n",
        "id,lower,upper,size\na,0,3,1024\n\ufeffID,Lower,Upper,Size\n",
        '="id",="lower",="upper",="size"\n="a",\'0,="3",\u00a0\uff11024\n',
    ],
)
def test_files_as_people_save_them(text):
    buffers, warnings = read_buffers(text)
    assert (list(buffers), warnings) == ([Buffer("a", 0, 3, 1024)], ())


@pytest.mark.parametrize(
    ("delimiter", "cells", "sizes"),
    [
        (",", ["1,048,576", "4,000", "1024.0"], [1048576, 4000, 1024]),
        (",", ["4,000"], [4000]),
        (",", ["1.024", "4.000", "1.048.576"], [1024, 4000, 1048576]),
        (",", ["4.000", "1024.000"], [4, 1024]),
        (",", ["1.100E+03", "1.048576E+06", "1e6"], [1100, 1048576, 1000000]),
        (";", ["4.000", "1024,00"], [4000, 1024]),
        (";", ["4,000", "1,048576E+06"], [4, 1048576]),
        (";", ["4.000", "2.048"], [4000, 2048]),
        ("\t", ["1 048 576", "1'048'576", "1.048.576,00"], [1048576] * 3),
    ],
)
def test_the_rest_of_the_file_settles_a_number(delimiter, cells, sizes):
    rows = [("id", "lower", "upper", "size"), *((at, 0, 1, c) for at, c in enumerate(cells))]
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert read_buffers(file.getvalue())[0].size.tolist() == sizes


def test_constraints_are_read_and_blank_ones_ask_for_nothing():
    header = "id,lower,upper,size,alignment,hint,gaps,offset\n"
    asked = read_buffers(header + "a,0,9,8,4,16,5-7@2:6 1-2,32\nb,0,9,8,,-1,,\n")[0].constraints
    assert (asked.alignment.tolist(), asked.hint.tolist()) == ([4, 1], [16, -1])
    assert asked.fixed.tolist() == [32, -1]
    assert asked.gaps == {0: (Gap(1, 2), Gap(5, 7, 2, 6))}
    assert read_buffers(header + "b,0,9,8,1,-1,,")[0].constraints is None


def test_an_end_column_makes_gaps_inclusive_too():
    buffers, _ = read_buffers("buffer,start,end,size,gaps\na,0,8,8,2-2 5-8@0:4")
    assert (buffers[0].upper, buffers.gaps) == (9, {0: (Gap(2, 3), Gap(5, 9, 0, 4))})


@pytest.mark.parametrize("header", [HEADER, "id,start,end,size\n"])
@pytest.mark.parametrize("total", ["Total,1,5,12", "Grand total:,,,12", ",,Summe,12"])
def test_a_row_of_totals_is_not_a_buffer(header, total):
    buffers, [warning] = read_buffers(f"{header}a,0,2,8\nb,1,3,4\n{total}")
    assert (buffers.ids, "left out" in warning) == (("a", "b"), True)


@pytest.mark.parametrize("last", ["total,2,4,12,", "sum,1,5,12,12", "# c,0,1,4,"])
def test_a_buffer_that_only_looks_like_a_total_or_a_comment_stays(last):
    buffers, [warning] = read_buffers(f"id,lower,upper,size,offset\na,0,2,8,0\nb,1,3,4,8\n{last}")
    assert (buffers.ids[2], "count" in warning) == (last.split(",")[0], True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER, "no buffers"),
        ("id,lower,size\na,0,1", "no upper column"),
        ("id,lower,upper,end,size\na,0,1,1,1", "upper twice"),
        (HEADER + "a,0,1,8\n\na,1,2,8", "Line 4.*used twice"),
        (HEADER + "a,0,1", "ends before its size"),
        (HEADER + "a,0,1,1,024", "more cells"),
        (HEADER + ",0,1,8", "id is empty"),
        (HEADER + "a,0,,8", "upper '' is empty"),
        (HEADER + "a,2,1,8", "before lower"),
        (HEADER + "a,0,1,-8", "negative"),
        (HEADER + "a,0,1,1.024", "Line 2.*size '1.024'.*thousands separator.*plain digits"),
        (HEADER + "a,0.0,1,1.024", "not a whole number"),
        (HEADER + "b,,,\na,0,1,8", "Line 2.*lower '' is empty"),
        (HEADER + "a,0,1,8\n#b,0,1,", "Line 3.*size '' is empty"),
        ("id,lower,upper,size,\na,0,1,1,024", "1,024 could be one number or two cells"),
        ("id,lower,upper,size,note\na,0,1,1,024,", "1,024 could be one number or two cells"),
        ("a,0,1,8\n" + HEADER + "z,0,1,8", "Line 1 looks like a buffer"),
        ("id,lower,upper,size (KB)\na,0,1,8", "'kb', which is no certain number of bytes"),
        ("id,lower,upper,size (MiB)\na,0,1,0.05", "not a whole number of bytes"),
        ("id,lower (exclusive),upper,size\na,0,1,8", "first live step"),
        ("id;lower;upper;size\na;0,0;1.0;4.000", "thousands separator"),
        (HEADER + "a,0,1,nan", "not a whole number"),
        (HEADER + "a,0,1,1.05E+06", "rounded"),
        (HEADER + "a,0,1," + "9" * 30, "too large"),
        (HEADER + f"a,0,1,{2**60}", "add up"),
        ("id;lower;upper;size\na;0;1;4.000", "thousands separator"),
        ("id,lower,upper,size,alignment\na,0,1,8,0", "alignment 0"),
        ("id,lower,upper,size,offset\na,0,1,8,-8", "offset -8"),
        ("id,lower,upper,size,gaps\na,0,9,8,2-Jan", "dates"),
        ("id,lower,upper,size,gaps\na,0,9,8,5-10", "outside the buffer's lifetime"),
        ("id,lower,upper,size,gaps\na,0,9,8,1-2@4:9", "window"),
        ("id,lower,upper,size,gaps\na,0,9,8,1-4 3-5", "both cover step 3"),
    ],
)
def test_faults_are_named(text, cause):
    with pytest.raises(BadInput, match=cause):
        read_buffers(text)
