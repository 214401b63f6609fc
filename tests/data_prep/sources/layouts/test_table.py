import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from data_prep.sources.layouts.table.cells import cell_tags
from data_prep.sources.tags import TagOptions
from tests.helpers import rows, tags

PHOTOS = {"pets/a.jpg": 1, "pets/b c.JPG": 2, "wild/é.jpg": 3}
EXPECTED = {"pets/a.jpg": ["cat", "sea lion"], "pets/b c.JPG": ["cat"], "wild/é.jpg": []}
TABLES = {
    "in a cell": 'image,tags\npets/a.jpg,"cat,sea lion"\npets/b c.JPG,cat\nwild/é.jpg,\n',
    "semicolons in a cell": "image,tags\npets/a.jpg,cat; sea lion\npets/b c.JPG,cat\nwild/é.jpg\n",
    "unquoted commas": "image,tags\npets/a.jpg,cat,sea lion\npets/b c.JPG,cat\nwild/é.jpg\n",
    "a row a tag": "label,file\ncat,pets/a.jpg\ncat,pets/b c.JPG\nsea lion,pets/a.jpg\n,wild/é.jpg\n",
    "a column a class": "id,photo,cat,sea lion\n1,a.jpg,1,1\n2,b c.JPG,1,0\n3,é.jpg,0,0\n",
    "ticks": "Photo;cat;sea lion;Notes\na.jpg;x;TRUE;blurred\nb c.JPG;X;;\né.jpg;;FALSE;\n",
    "numbered columns": "image,Tag 1,Tag 2,owner\na.jpg,cat,sea lion,me\nb c.JPG,cat,,me\né.jpg,,,you\n",
    "no header": "a.jpg\tcat\tsea lion\nb c.JPG\tcat\né.jpg\n",
    "no extensions": "image_name,labels\na,cat|sea lion\nb c,cat\né,\n",
    "pandas": ",image,tags\n0,a.jpg,\"['cat', 'sea lion']\"\n1,b c.JPG,['cat']\n2,é.jpg,[]\n",
    "letter case": "IMAGE,TAGS\nPETS/A.JPG,cat;sea lion\npets/b c.jpg,Cat \nwild/e\u0301.jpg,\npets/a.jpg,cat\n",
    "excel": "\ufeffsep=;\r\nOur photos, 2026;\r\n;\r\nBild;Tiere\r\npets\\a.jpg;cat, sea lion\r\n\r\n;\r\n"
    ".\\pets\\b c.JPG;cat\r\nwild\\é.jpg;\r\n;\r\n",
    "another machine": "path,tags\nC:\\Me\\pets\\a.jpg,cat;sea lion\nC:\\Me\\pets\\b c.JPG,cat\nC:\\Me\\wild\\é.jpg,\n",
    "numbers beside names": "image,label,class_name\na.jpg,0,cat\na.jpg,1,sea lion\nb c.JPG,0,cat\né.jpg,2,\n",
    "every tag for each": "image,tag,seen\na.jpg,cat,1\na.jpg,sea lion,1\nb c.JPG,cat,1\nb c.JPG,sea lion,0\n"
    "é.jpg,cat,0\né.jpg,sea lion,0\n",
    "slips and a total": "image,tags\na.jpg,cat;sea lion\nb c.JPG,\uff43at;cat;cat.\né.jpg,\nTotal,3\n",
    "header again": "image,tags\na.jpg,cat;sea lion\nimage,tags\nb c.JPG,cat\né.jpg,\nExported today\n",
}


@pytest.mark.parametrize("form", TABLES)
def test_each_form_gives_the_clean_tables_result(form, pack_files):
    dataset = pack_files(PHOTOS | {"Tags.CSV": TABLES[form]})

    assert dataset.manifest.layout == "table"
    assert dataset.class_names == ["cat", "sea lion"]
    assert tags(dataset) == EXPECTED


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sets(st.sampled_from(["cat", "猫", 'a "b"', "o'k", "7"])), min_size=3, max_size=3).filter(any),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([",", "; ", "|"]),
)
def test_what_a_csv_writer_writes_is_read_back(pack_files, chosen, separator, quoting, joint):
    text = io.StringIO()
    lines = [(name, joint.join(sorted(some))) for name, some in zip(PHOTOS, chosen, strict=True)]
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("image", "tags"), *lines])

    assert [set(tags(pack_files(PHOTOS | {"t.csv": text.getvalue()}))[name]) for name in PHOTOS] == chosen


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("image,tags\na.jpg,cat\nlost.jpg,dog\n", "lost.jpg: the file is missing"),
        ("image,tags\nlost.jpg,dog\n", "lost.jpg: the file is missing"),
        ("image,tags\nlost,cat\na,dog\n", "lost: the file is missing"),
        ("image,tags\npets/a.jpg,cat\nwild/b c.JPG,dog\n", "wild/b c.JPG: the file is missing"),
        ("image,tags\na.jpg,cat\n../../outside.jpg,dog\n", "outside.jpg: the file is missing"),
        ("image,tags\na.jpg,cat\n,dog\n", "line 3: the row names no image"),
        ("image,cat,dog\na.jpg,1,0\né.jpg,2,1\n", "line 3: '2' under 'cat' is not a mark"),
        ("image,tag,size\na.jpg,x,5\na.jpg,z,\né.jpg,x,\né.jpg,z,7\n", "one of 'size' must say which hold"),
        ('image,labels\na.jpg,"1,0,0"\né.jpg,"0,1,1"\n', "no names for the classes"),
        ("a.jpg,1,0\né.jpg,0,1\n", "no header"),
        ("image,tags\na.jpg,cat\né.jpg,dog\nb c.JPG,cat dog\n", "line 4: 'cat dog' could be one tag or several"),
        ('image,tags\na.jpg,"cat\né.jpg,dog\n', "Close its quote"),
        ("image,tags,split\na.jpg,cat,holiday\n", "'holiday' is not a split"),
        ("image,tags\né.jpg,cat\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(table, message, refusal):
    assert message in refusal(PHOTOS | {"tags.csv": table})


def test_a_name_in_two_folders_needs_its_folder(refusal):
    assert "could be one/a.jpg or two/a.jpg" in refusal({"one/a.jpg": 1, "two/a.jpg": 2, "t.csv": "a.jpg,cat"})


def test_splits_come_from_a_column_or_from_file_names(pack_files):
    by_column = pack_files(PHOTOS | {"t.csv": "image,label,Split\na.jpg,0,Train\né.jpg,1,test\n"})
    by_name = pack_files(PHOTOS | {"train.csv": "image,label\na.jpg,0\n", "test_labels.csv": "image,label\né.jpg,1\n"})
    for dataset in (by_column, by_name):
        assert {name: row["split"] for name, row in rows(dataset).items()} == {
            "pets/a.jpg": "train",
            "wild/é.jpg": "test",
        }
        assert tags(dataset) == {"pets/a.jpg": ["0"], "wild/é.jpg": ["1"]}
        assert dataset.manifest.notes == ["Left out images that the table does not list (1): pets/b c.JPG"]


def test_one_of_several_tables_can_be_the_source(pack_files, refusal):
    files = PHOTOS | {"old.csv": "a.jpg,dog", "new.csv": "a.jpg,cat"}

    assert "several tables" in refusal(files)
    assert tags(pack_files(files, "new.csv")) == {"pets/a.jpg": ["cat"]}
    assert pack_files(files, layout="folders").class_names == ["pets", "wild"]


RECORDS = [{"n": 1, "file": {"path": name}, "labels": some} for name, some in EXPECTED.items()]


def test_json_lines_and_parquet_are_tables(pack_files, refusal):
    pq.write_table(pa.Table.from_pylist(RECORDS), parquet := io.BytesIO())
    lines = "\r\n\r\n".join(map(json.dumps, RECORDS))

    assert tags(pack_files(PHOTOS | {"t.parquet": parquet.getvalue()})) == EXPECTED
    assert tags(pack_files(PHOTOS | {"t.jsonl": lines})) == EXPECTED
    assert "t.jsonl line 5 is not a JSON object" in refusal(PHOTOS | {"t.jsonl": lines[:-3]})
    assert "t.parquet is not valid Parquet" in refusal(PHOTOS | {"t.parquet": parquet.getvalue()[:-9]})


@given(
    st.lists(st.text("ab ,;'\"é[\\", min_size=1).map(str.strip).filter(bool), max_size=4),
    st.sampled_from([repr, json.dumps, lambda tags: str(np.array(tags)), lambda tags: json.dumps({"choices": tags})]),
)
def test_a_list_is_read_back_as_any_program_writes_it(names, written):
    assert cell_tags(written(names), TagOptions()) == names


@pytest.mark.parametrize(
    ("table", "message", "options", "expected"),
    [
        ("image,label,category\na.jpg,cat,pet\né.jpg,ox,farm", "--tag-column", {"column": "Category"}, ["farm", "pet"]),
        ("image,tag,is_rejected\na.jpg,cat,0\né.jpg,ox,1", "line 3: '1' under", {"column": "tag"}, ["cat", "ox"]),
        ("image,tag,confidence\na.jpg,cat,0.9\né.jpg,ox,0.05", "speaks against", {"column": "tag"}, ["cat", "ox"]),
        ("image,who,what\na.jpg,me,cat\né.jpg,you,ox", "--tag-column", {"column": "3"}, ["cat", "ox"]),
        ("image,age,cat,ox\na.jpg,7,1,0\né.jpg,9,0,1", "--tag-column", {"column": "cat,ox"}, ["cat", "ox"]),
        ('image,tag\na.jpg,"cat (big, old)"', "piece of a list", {"separator": ";"}, ["cat (big, old)"]),
        ("image,tags\na.jpg,3 16\né.jpg,5", "--tag-separator space", {"separator": " "}, ["16", "3", "5"]),
        ("image,tag\na.jpg,a\né.jpg,b\nb c.JPG,a&b", "--tag-separator '&'", {"separator": "&"}, ["a", "b"]),
    ],
)
def test_a_refusal_names_the_option_that_mends_it(table, message, options, expected, refusal, pack_files):
    assert message in refusal(PHOTOS | {"t.csv": table})
    assert pack_files(PHOTOS | {"t.csv": table}, tag_options=TagOptions(**options)).class_names == expected


def test_a_tag_is_never_lost_in_silence(pack_files):
    placeholder = pack_files(PHOTOS | {"t.csv": "image,tag\na.jpg,NA\né.jpg,Na\nb c.JPG,K"})
    fruit = pack_files(PHOTOS | {"t.csv": "image,date,fig\na.jpg,1,0\né.jpg,0,1\nb c.JPG,0,0"})

    assert (placeholder.class_names, fruit.class_names) == (["K", "Na"], ["date", "fig"])
    assert "no object: NA (1)" in placeholder.manifest.notes[0]


def test_a_list_of_other_photos_is_not_labelled(refusal):
    table = "image,tags\na.jpg,cat\né.jpg,dog\n" + "".join(f"{at}.jpg,cat\n" for at in range(500))
    assert "500 of the 502 listed photos are not in" in refusal(
        PHOTOS | {"t.csv": table}, to_label=True, skip_damaged=True
    )
