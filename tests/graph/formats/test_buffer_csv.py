import csv
import io
from itertools import combinations_with_replacement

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
        "id lower upper bytes\na 0 3 1024\n",
        "id,lower,upper,size,unit\na,0,3,1,KiB\n",
        "id,lower,upper,size,unit,bytes,nbytes\na,0,3,1,KiB,1024,\n",
        "id,lower,upper,size (KiB),bytes,buffer size\na,0,3,1.0,1024,1.0 kB\n",
        "id,lower,upper,sizeBytes,size (elements),itemsize\na,0,3,1024,256,4\n",
        "id,lower,upper,size,end (step),start (ms)\na,0,3,1024,2,17\n",
        "id,lower,upper,size,count,padding,device,alias,dtype\na,0,3,1024,1,0,npu,,f32\n",
        'id,lower,upper,size,note\na,0,3,1024,"a 5"" disk,\nshape (8, 224)"\n',
        'id,lower,upper,size,note,n,c,h\na,0,3,1024,"two\nlines",1,2,3\n',
        'id,lower,upper,size,note\n"a" ,0,3,1024,5" disk\n',
        '"Buffers\nid,lower,upper,size\na,0,3,1024\n',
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
        ("id,lower,upper,size,bytes\na,0,1,8,8\nb,0,1,8,32", "Line 3.*size '8' and bytes '32'"),
        ("id,lower,upper,size,size (MiB)\na,0,1,8,2.5", "disagree"),
        ("id,lower,upper,size,end (step)\na,0,3,8,3", "disagree"),
        ("id,lower,upper,size,alignment,align\na,0,1,8,,64", "disagree"),
        ("id,lower,upper,size,unit\na,0,1,8,MB", "unit 'mb' is no certain"),
        ("id,lower,upper,size (bytes),unit\na,0,1,8,KiB", "leaves open what size"),
        ("id,lower,upper,size,unit,offset\na,0,1,8,KiB,4", "leaves open what offset"),
        ("id,lower (ms),upper (s),size\na,0,1,8", "one unit"),
        ("id,lower,upper,size,alignement\na,0,1,8,64", "Call it alignment"),
        ("id,lower,upper,size,min_align\na,0,1,8,64", "Call it alignment"),
        ("id,lower,upper,size,address\na,0,1,8,0", "Call it offset"),
        ("id,lower,upper,size,count\na,0,1,8,3", "number of copies"),
        ("id,lower,upper,size,itemsize\na,0,1,8,4", "count elements"),
        ("id,lower,upper,size,pool\na,0,1,8,sram\nb,0,1,8,dram", "separate memories"),
        ('id,lower,upper,size,note\na,0,1,8,"x\nb,0,1,8,y', "quote on line 2.*line 3"),
        ('id,lower,upper,size,"note\na,0,1,8,x"\nb,0,1,8,y', "quote on line 1.*line 2"),
        ('id,lower,upper,size,note,align\na,0,1,8,"x,64', "line 2.*never closed"),
        (HEADER + 'a,0,1,8\nsum,"0,1,8"', "Line 3.*stray quotes"),
        (HEADER + 'a,0,1,8\n#b,"0,1,8', "Line 3.*stray quotes"),
        (HEADER + 'a,0,1,8\n"#b,0,1,8"', "Line 3.*stray quotes"),
        (f'id,"lower,upper,size\na,0,1,8\n{HEADER}b,0,1,8', "line 1 has a stray quote"),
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


def test_align_and_unit_are_read_for_each_row():
    buffers, _ = read_buffers("id,lower,upper,size,unit,align (B)\na,0,1,1.5,KiB,64\nb,0,1,3,,")
    assert (buffers.size.tolist(), buffers.constraints.alignment.tolist()) == ([1536, 3], [64, 1])


@pytest.mark.parametrize(
    "text",
    [
        "Title\nid,lower,upper,size,note\na,0,3,10,x\n# note\nb,1,4,20,y\nc,2,5,30\n",
        'note;size;upper;lower;id\n"x;1";10;3;0;a\nTotal;9;;;\n;20;4;1;b\nz;30;5;2;c',
        "lower upper op id size\r0 3 x a 10\r1 4 y b 20\r2 5 z c 30\r",
    ],
    ids=["note last", "id last", "spaces"],
)
def test_no_buffer_is_lost_to_stray_quotes_at_the_edges_of_any_two_cells(text):
    edges = [at for at in range(len(text) + 1) if not text[max(0, at - 1) : at + 1].isalnum()]
    marked = [f'{text[:at]}"{text[at:]}' for at in (0, *edges)]
    pairs = combinations_with_replacement((0, *edges), 2)
    marked += [f'{text[:one]}"{text[one:other]}"{text[other:]}' for one, other in pairs]
    read = 0
    for each in marked:
        try:
            buffers, _ = read_buffers(each)
        except BadInput:
            continue
        assert [buffer[1:] for buffer in buffers] == [(0, 3, 10), (1, 4, 20), (2, 5, 30)], each
        read += 1
    assert 0 < read < len(marked)
