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
    ],
)
def test_files_as_people_save_them(text):
    buffers, warnings = read_buffers(text)
    assert (list(buffers), warnings) == ([Buffer("a", 0, 3, 1024)], ())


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
