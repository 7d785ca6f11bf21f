"""Each way of saving a table gives the clean file's cells, or a message that names the cause."""

import datetime
import gzip
import json

import openpyxl
import pyarrow as pa
import pytest

from hf_margctrl.data.limits import MOST_CELL_BYTES, MOST_COLUMNS, MOST_LINE_BYTES
from hf_margctrl.data.tables import read_table
from hf_margctrl.errors import InputError
from tests.data.samples import parquet_bytes, write_workbook

HEADER = ["id", "text", "label", "region"]
ROWS = [
    ["007", "A café, truly", "1", "NA"],
    ["008", 'He said "no"', "0", "None"],
    ["009", "two\nlines", "1", "EU"],
    ["010", "1.10", "0", "null"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
HEAD = "id,text,label,region\n"
BODY = '007,"A café, truly",1,NA\n008,"He said ""no""",0,None\n009,"two\nlines",1,EU\n010,1.10,0,null\n'
CLEAN = HEAD + BODY
RUSSIAN = "привет мир"
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def joined(separator: str, end: str = "\n") -> str:
    return "".join(separator.join('"' + cell.replace('"', '""') + '"' for cell in row) + end for row in [HEADER, *ROWS])


def read(folder, content, name="table.csv", **settings):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / name, **settings)


DELIMITED = {
    "clean": CLEAN,
    "semicolons": joined(";"),
    "tabs": joined("\t"),
    "bars": joined("|"),
    "space after the separator": joined(", "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": joined("\t", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Survey, spring\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "export details": "# Exported: today\nSource,forms\n" + CLEAN,
    "two-row header": "About,About,Coding,Coding\n" + CLEAN,
    "separator line": "sep=;\n" + joined(";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "empty rows": HEAD + "\n,,,\n   \n" + BODY + ",,,\n\n",
    "trailing separator": joined(",", ",\n"),
    "trailing separator below the header": HEAD + joined(",", ",\n").partition("\n")[2],
    "header spaces": " id ,text\u00a0,label , region\n" + BODY,
    "repeated header": CLEAN + HEAD,
    "units": HEAD + "-,(free),-,\n" + BODY,
    "totals": CLEAN + "Total,,2,\n",
}


@pytest.mark.parametrize("variant", DELIMITED)
def test_delimited_variants_give_the_clean_cells(tmp_path, variant):
    assert read(tmp_path, DELIMITED[variant]).to_pylist() == RECORDS


JSON = {
    "lines": LINES,
    "array": json.dumps(RECORDS, indent=2),
    "wrapped": json.dumps({"count": 4, "data": RECORDS}),
    "columns": json.dumps({name: [record[name] for record in RECORDS] for name in HEADER}),
    "pandas default": json.dumps({name: {i: record[name] for i, record in enumerate(RECORDS)} for name in HEADER}),
    "pandas split": json.dumps({"columns": HEADER, "index": [0, 1, 2, 3], "data": ROWS}),
    "indented objects": "".join(json.dumps(record, indent=1) for record in RECORDS),
    "bare numbers": LINES.replace('"1.10"', "1.10").replace('"1"', "1"),
    "comments and blank lines": "// exported\n" + LINES.replace("}\n", "}\n  \n"),
    "comma after each line": LINES.replace("}\n", "},\n"),
    "UTF-16 and CRLF": LINES.replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
}


@pytest.mark.parametrize("variant", JSON)
def test_json_variants_give_the_clean_cells(tmp_path, variant):
    assert read(tmp_path, JSON[variant], "table.JSONL.gz" if variant == "gzip" else "table.json").to_pylist() == RECORDS


def test_json_cells_of_mixed_types_lists_objects_and_missing_keys(tmp_path):
    content = '{"a": true, "tags": ["x", 2], "m": {"k": 1}}\n{"a": 1.0, "tags": "y"}\n{"a": null, "late": "z"}\n'
    assert read(tmp_path, content, "t.jsonl").to_pydict() == {
        "a": ["true", "1.0", None],
        "tags": [["x", "2"], ["y"], None],
        "m.k": ["1", None, None],
        "late": [None, None, "z"],
    }


def test_a_json_key_that_starts_in_a_later_batch(tmp_path):
    table = read(tmp_path, '{"a": 1}\n' * 10_001 + '{"a": [2], "b": 3}\n', "t.jsonl")
    assert table.take([0, 10_001]).to_pylist() == [{"a": ["1"], "b": None}, {"a": ["2"], "b": "3"}]


WORKBOOKS = {
    "clean": {"data": [HEADER, *ROWS]},
    "title and offset": {"data": [["Survey"], [], *([None, *row] for row in [HEADER, *ROWS])]},
    "empty rows": {"data": [HEADER, ROWS[0], [], *ROWS[1:]]},
    "notes sheet first": {"notes": [["Made by", "us"], ["When", "today"]], "data": [HEADER, *ROWS]},
}


@pytest.mark.parametrize("variant", WORKBOOKS)
def test_workbook_variants_give_the_clean_cells(tmp_path, variant):
    assert read_table(write_workbook(tmp_path / "t.XLSX", **WORKBOOKS[variant])).to_pylist() == RECORDS


def test_workbook_cells_read_as_they_are_shown(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", s=[list("abcde"), [1.0, True, 0.1 + 0.2, datetime.date(2024, 2, 1), 7]])
    workbook = openpyxl.load_workbook(path)
    workbook.active["E2"].number_format = "000"
    workbook.save(path)
    assert list(read_table(path).to_pylist()[0].values()) == ["1", "TRUE", "0.3", "2024-02-01", "007"]


def test_two_tables_in_a_workbook_need_a_choice(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", spring=[HEADER, ROWS[0]], autumn=[HEADER, ROWS[1]])
    with pytest.raises(InputError, match=r"spring, autumn.*--sheet"):
        read_table(path)
    assert read_table(path, sheet="Autumn").to_pylist() == RECORDS[1:2]


def test_parquet_keeps_its_types(tmp_path):
    content = parquet_bytes(pa.table({" label": pa.array(["a", "b"]).dictionary_encode(), "x": [0.5, 2]}))
    assert read(tmp_path, content, "t.parquet").equals(pa.table({"label": ["a", "b"], "x": [0.5, 2]}))


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_stray_quotes_are_text_and_swallow_no_rows(tmp_path, delimiter):
    texts = ['"Hello" he said', '"never closed', 'a 5" disk', "plain"]
    content = f"text{delimiter}label\n" + "".join(f"{text}{delimiter}1\n" for text in texts)
    assert read(tmp_path, content)["text"].to_pylist() == texts


def test_unquoted_tsv_whose_quotes_pair_up_across_rows(tmp_path):
    texts = ['"opens here', 'closes here"', '"Both" in one']
    assert read(tmp_path, "text\tlabel\n" + "\t1\n".join(texts) + "\t1\n", "t.tsv")["text"].to_pylist() == texts


def test_decimal_commas_do_not_hide_the_semicolons(tmp_path):
    assert read(tmp_path, "a;b\n0,5;1,5\n2,5;3,5\n").to_pydict() == {"a": ["0,5", "2,5"], "b": ["1,5", "3,5"]}


def test_nameless_and_repeated_columns_are_told_apart(tmp_path):
    table = read(tmp_path, ",note,label,note\n0,a,x,b\n1,c,y,d\n")
    assert table.column_names == ["column 1", "note (column 2)", "label", "note (column 4)"]


def test_a_last_text_that_says_total_is_data(tmp_path):
    assert len(read(tmp_path, "text,label\na,1\nb,0\nc,0\ntotal,1\n")) == 4


@pytest.mark.parametrize(
    ("content", "message", "settings", "first_row"),
    [
        (f"t,y\n{RUSSIAN},1\n".encode("cp1251"), "line 2.*--encoding", {"encoding": "cp1251"}, [RUSSIAN, "1"]),
        (
            "t,y\nこんにちは,1\n".encode("shift_jis"),
            "line 2.*--encoding",
            {"encoding": "shift_jis"},
            ["こんにちは", "1"],
        ),
        ("a,b;c\n1,2;3\n", "Row 1.*--delimiter", {"delimiter": ";"}, ["1,2", "3"]),
        ("a,b\nc,d\ne,f\nx,y,z\n1,2,3\n4,5\n6,7\n8,9\n", "Row 4.*--header_row", None, None),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(tmp_path, content, message, settings, first_row):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
    if settings:
        assert list(read(tmp_path, content, **settings).to_pylist()[0].values()) == first_row


def test_one_foreign_line_among_many_plain_ones_is_not_misread(tmp_path):
    def table(text):
        return "text,label\n" + "plain words,0\n" * 500 + f"{text},1\n" + "plain words,0\n" * 900

    for text, encoding in (
        (RUSSIAN, "cp1251"),
        ("这部电影很好看", "gbk"),
        ("καλή ταινία", "cp1253"),
        ("20°C à Zürich", "cp1252"),
    ):
        with pytest.raises(InputError, match=r"line 502.*--encoding"):
            read(tmp_path, table(text).encode(encoding))
        assert read(tmp_path, table(text).encode(encoding), encoding=encoding)["text"][500].as_py() == text


def test_valid_utf8_is_never_second_guessed(tmp_path):
    for text in ("猫", "cafÃ©", "A café\0", "A padded café" + "\0" * 20, "😀😀 !!! ###"):
        assert set(read(tmp_path, "text,label\n" + f"{text},1\n" * 200)["text"].to_pylist()) == {text}


def test_half_a_surrogate_pair_in_json_becomes_a_question_mark(tmp_path):
    assert read(tmp_path, '{"a": "cut \\ud83d"}', "t.jsonl").to_pylist() == [{"a": "cut ?"}]


@pytest.mark.parametrize(
    ("top", "header"),
    [("Survey, spring\n\n", ["utterance", "intent"]), ("Exported,today\n", ["text", "label"]), ("", ["a", "b"])],
)
def test_titles_as_wide_as_the_table(tmp_path, top, header):
    table = read(tmp_path, top + ",".join(header) + "\n\n" + "words,1\n" * 6)
    assert (table.column_names, len(table)) == (header, 6)


def test_header_row_overrides_the_guess(tmp_path):
    assert read(tmp_path, "by,me\nfirst,second\na,b\n", header_row=2).to_pylist() == [{"first": "a", "second": "b"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", HEAD, "no data rows"),
        ("t.csv", CLEAN + "011,one, two,1,EU\n", "Row 6 .* 5 cells, but the header has 4"),
        ("t.csv", CLEAN + "011,cut sho", "Row 6 .* 2 cells"),
        ("t.csv", CLEAN.encode() + b"011,caf\xe9,1,EU\n", "line 7, byte 0xe9"),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        ("t.jsonl", LINES + '{"id": \n', "Line 5 .* not valid JSON"),
        ("t.jsonl", LINES + "[1, 2]\n", "must be an object"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.json", "true", "must be an object"),
        ("t.json", '{"columns": ["a"], "data": [true]}', "must be an object"),
        ("t.xlsx", CLEAN, "not a whole XLSX"),
        ("t.parquet", CLEAN, "not a whole Parquet"),
        ("t.pkl", CLEAN, "Save it as CSV"),
        ("t.csv", HEAD + f"1,{'x' * (MOST_CELL_BYTES + 1)},0,EU\n", "Data row 1 .*'text'.* over the limit"),
        ("t.csv", "a," * (MOST_COLUMNS + 1) + "\n1\n", "more columns than the limit"),
        ("t.csv", HEAD + "," * 1_000_000 + "x\n", "more columns than the limit"),
        ("t.csv", HEAD + "x" * (MOST_LINE_BYTES + 1), "Line 2 .* over the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_damaged_and_oversized_files_are_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_a_decompression_bomb_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_margctrl.data.tables.encoding.FREELY_UNPACKED_BYTES", 1_000_000)
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        read(tmp_path, gzip.compress(b"0" * 1_000_000) * 50, "t.csv.gz")
