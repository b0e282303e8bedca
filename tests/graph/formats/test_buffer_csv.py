import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.buffers import Buffer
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
    ],
)
def test_files_as_people_save_them(text):
    buffers, warnings = read_buffers(text)
    assert (list(buffers), warnings) == ([Buffer("a", 0, 3, 1024)], ())


@pytest.mark.parametrize(("column", "cell"), [("offset", "64"), ("gaps", "1-2")])
def test_a_column_that_is_set_aside_is_reported(column, cell):
    _, [warning] = read_buffers(f"id,lower,upper,size,{column}\na,0,3,8,{cell}")
    assert column in warning


def test_a_row_of_totals_is_not_a_buffer():
    rows = HEADER + "a,0,2,8\nb,1,3,4\n"
    buffers, [warning] = read_buffers(rows + "Total,1,5,12")
    assert (buffers.ids, "Total" in warning) == (("a", "b"), True)
    assert read_buffers(rows + "total,2,4,12")[0].ids == ("a", "b", "total")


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
        (HEADER + "a,0,1,1.024", "not a whole number"),
        (HEADER + "a,0,1,nan", "not a whole number"),
        (HEADER + "a,0,1,1.05E+06", "rounded"),
        (HEADER + "a,0,1," + "9" * 30, "too large"),
        (HEADER + f"a,0,1,{2**60}", "add up"),
        ("id;lower;upper;size\na;0;1;4.000", "thousands separator"),
        ("id,lower,upper,size,alignment\na,0,1,8,4", "alignment option"),
    ],
)
def test_faults_are_named(text, cause):
    with pytest.raises(BadInput, match=cause):
        read_buffers(text)
