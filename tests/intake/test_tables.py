import csv
import datetime
import io
import random
import zipfile

import openpyxl
import pytest

from lib_worker.errors import FobError
from lib_worker.tables import is_table, read_rows

HEADER = ["id", "payee", "amount", "due"]
BODY = [["007", "Müller, Söhne", "12,50", "01/02/2027"], ["008", 'José "Pepe" Gómez', "1.234,00 €", ""]]
CLEAN = [dict(zip(HEADER, row, strict=True)) for row in BODY]


def as_text(rows, delimiter=",", newline="\n"):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator=newline).writerows(rows)
    return out.getvalue()


def as_workbook(sheets, change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(out := io.BytesIO())
    return out.getvalue()


def with_sheet_xml(data, change):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith("sheet1.xml") else old.read(name))
    return out.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [row.values for row in read_rows(tmp_path / name, **options)]

    return read


def test_tables_are_known_by_their_ending():
    assert [is_table(name) for name in ("a.CSV", "a.xlsx", "a.jsonl", "a.json", "a.txt")] == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_encodings_delimiters_and_line_ends_make_no_difference(read, encoding, delimiter):
    for newline in "\n", "\r\n", "\r":
        assert read(as_text([HEADER, *BODY], delimiter, newline).encode(encoding)) == CLEAN


@pytest.mark.parametrize("delimiter", ",;\t")
def test_titles_empty_rows_and_letter_case_do_no_harm(read, delimiter):
    rows = [["Payments, March; final"], ["Account", "123"], [], ["ID ", *HEADER[1:]], BODY[0], [""] * 4, BODY[1], []]
    assert read(as_text(rows, delimiter), columns=["id"]) == CLEAN
    assert read(as_workbook({"S": [["", *row] for row in rows]}), "t.xlsx", columns=["id"]) == CLEAN


def test_a_title_that_is_set_apart_needs_no_columns(read):
    rows = [["Payments"], ["March 2027"], [], HEADER, *BODY]
    assert read(as_text(rows, ";")) == read(as_workbook({"S": rows}), "t.xlsx") == CLEAN


def test_rows_are_numbered_as_in_a_spreadsheet(tmp_path):
    (tmp_path / "t.csv").write_text('Title\n\nid,note\n1,"two\nlines"\n\n2,x\n')
    assert [row.number for row in read_rows(tmp_path / "t.csv", columns=["id"])] == [4, 6]


def test_random_cells_come_back_as_written(read):
    chance = random.Random(9)
    pieces = ["a", "b c", "1", "0,5", ";", ",", "|", "\t", '"', "'", "\\", "\n", "é", " ", "http://x/y", "12:30"]
    for _ in range(150):
        header = ["id", "name", "amount", "note"][: chance.randint(2, 4)]
        body = [
            [f"{n}{''.join(chance.choices(pieces, k=chance.randint(0, 3)))}" for _ in header]
            for n in range(chance.randint(1, 6))
        ]
        text = as_text([header, *body], chance.choice(",;\t|"))
        assert read(text) == [dict(zip(header, row, strict=True)) for row in body], text


@pytest.mark.parametrize("name", ["José", "5 €", "£5", "O’Brien", "Größe", "„Büro“ \u2013 § 14"])
def test_what_the_windows_code_pages_share_needs_no_setting(read, name):
    assert read(f"id;name\r\n1;{name}\r\n".encode("cp1252")) == [{"id": "1", "name": name}]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1252", "Peña"),
        ("cp1250", "Peńa"),
        ("cp1250", "Łukasz"),
        ("cp1250", "Győr"),
        ("cp1251", "Иванов Иван"),
        ("cp1253", "Γιώργος"),
        ("cp1254", "Yılmaz Şahin"),
        ("cp1257", "Jānis"),
        ("cp932", "山田太郎"),
        ("mac_roman", "Müller José"),
        ("mac_roman", "Roselló"),
        ("cp850", "März"),
    ],
)
def test_a_code_page_is_never_guessed(read, encoding, name):
    text = f"id;name\n1;{name}\n"
    with pytest.raises(FobError, match=r"Unicode.*cp1252.*`encoding`"):
        read(text.encode(encoding))
    for saved_as in encoding, "utf-8", "utf-16":
        assert read(text.encode(saved_as), encoding=encoding)[0]["name"] == name


def test_an_accent_far_down_the_file_counts(read):
    assert read(("id,name\n" + "1,a\n" * 20_000 + "2,Müller\n").encode("cp1252"))[-1]["name"] == "Müller"


def test_a_sep_line_and_spaces_after_the_delimiter_are_understood(read):
    assert read("sep=;\na;b\n1,5;2\n") == [{"a": "1,5", "b": "2"}]
    assert read('"a", "b"\n1, "x,y"\n', columns=["b"]) == [{"a": "1", "b": "x,y"}]
    assert read("a,b\n1, x\n") == [{"a": "1", "b": " x"}]


def test_a_single_column_is_not_cut_at_a_comma(read):
    assert read('amount\n"12,50"\n7\n') == [{"amount": "12,50"}, {"amount": "7"}]
    assert read("amount\n12,50\n", delimiter=";") == [{"amount": "12,50"}]
    with pytest.raises(FobError, match="row 2 ends at column 2"):
        read("amount\n12,50\n")


def test_a_header_may_hold_another_delimiter(read):
    assert read('a,"b;c"\n1,"x;y"\n') == [{"a": "1", "b;c": "x;y"}]
    assert read("id;sum, EUR\n1;2,50\n", columns=["id"]) == [{"id": "1", "sum, EUR": "2,50"}]
    assert read("id;sum, EUR\n1;2,50\n2;3\n")[0] == {"id": "1", "sum, EUR": "2,50"}


def test_no_cell_is_lost_to_a_repeated_or_missing_name(read):
    assert read(",sum,Sum\n0,1,2\n") == [{"column 1": "0", "sum": "1", "Sum~2": "2"}]
    assert read(",city\nAcme,Bonn\n") == [{"column 1": "Acme", "city": "Bonn"}]
    assert read("id,,sum\n1,a,2\n") == [{"id": "1", "column 2": "a", "sum": "2"}]


def test_a_total_is_no_payment_unless_the_config_says_so(read):
    text = "payee,amount\nAcme,5\nTotal:,5.00 EUR\n"
    with pytest.raises(FobError, match="row 3 looks like a total"):
        read(text)
    assert len(read(text, total_rows="skip")) == 1
    assert len(read(text, total_rows="keep")) == 2


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "it is empty"),
        ("Payments,\nid,amount\n1,2\n", {}, "If row 1 is a title"),
        ("Payments,March\n\nid,amount\n1,2\n", {}, "title"),
        ("Payee,,Sum\nid,name,amount\n1,a,2\n", {}, "row 2 the header"),
        ("Payments\nid;amount\n1;2\n", {}, "If row 1 is a title"),
        ("Name, first;sum\nLee, Al;12\n", {}, "both ',' and ';' divide it evenly"),
        ("1,Acme,5\n2,Bolt,6\n", {}, "not a header"),
        ("id,amount\n1,2\n", {"columns": ["amuont"]}, "Did you mean 'amount'"),
        ("id,ID\n1,2\n", {"columns": ["id"]}, "two columns named"),
        ("id,amount\n1,2\n2,12,50\n", {}, "row 3 ends at column 3"),
        ("id,name,amount\n1,a,2\n2,b", {}, "row 3 ends at column 2"),
        ('id,name\n1,"a\n2,b\n', {}, "row 2 cannot be read"),
        ("id,amount\n1,2\nid,amount\n3,4\n", {}, "row 3 repeats the header"),
        ("id,amount\n,EUR\n3,4\n", {}, "row 2 holds only units"),
        ("id,name\n1,Müller\n".encode() + b"2,K\xf6ln Caf\xe9 Stra\xdfe\n", {}, "line 2 is UTF-8 and other"),
        ("id,name\n1,Wałęsa\n".encode() + "2,Łódź\n".encode("cp1250"), {"encoding": "cp1250"}, "line 2 is UTF-8"),
        (b"id,name\n1,K\xf6ln\n", {"encoding": "utf-8"}, "encoding"),
        ("id,name\n".encode("utf-16-le"), {}, "NUL bytes"),
        (b"\xd0\xcf\x11\xe0....", {}, "XLS"),
        (b"PK\x03\x04 cut short", {}, "damaged"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_the_cause(read, content, options, cause):
    with pytest.raises(FobError, match=rf"^t\.csv: .*{cause}"):
        read(content, **options)


def test_workbook_cells_become_text(read):
    cells = ["007", 42, 12.5, 0.1 + 0.2, 1e21, True, datetime.date(2027, 1, 2), datetime.datetime(2027, 1, 2, 3, 4)]

    def formats(book):
        book["S"]["B2"].number_format = "00000"
        book["S"]["C2"].number_format = "#,##0.00"
        book["S"]["J2"].number_format = "0.00"

    [row] = read(as_workbook({"S": [list("abcdefgh"), cells]}, formats), "t.xlsx")
    assert list(row.values()) == [
        *("007", "00042", "12.50", "0.3", "1" + "0" * 21, "TRUE", "2027-01-02", "2027-01-02T03:04:00")
    ]


def test_a_sheet_is_never_chosen_by_guess(read):
    data = as_workbook({"Notes": [["Read me"]], "March": [HEADER, *BODY], "Empty": []})
    assert read(data, "t.xlsx", columns=["id"]) == read(data, "t.xlsx", sheet="march") == CLEAN
    with pytest.raises(FobError, match="'Notes', 'March' each hold a table"):
        read(data, "t.xlsx")
    with pytest.raises(FobError, match="no sheet 'April'"):
        read(data, "t.xlsx", sheet="April")


def test_a_formula_gives_its_saved_result_or_an_error(read):
    data = as_workbook({"S": [["a", "b"], [2, "=A2*2"]]})
    with pytest.raises(FobError, match="B2 holds a formula with no saved result"):
        read(data, "t.xlsx")
    saved = with_sheet_xml(data, lambda xml: xml.replace(b"<v />", b"<v>4</v>").replace(b"<v></v>", b"<v>4</v>"))
    assert read(saved, "t.xlsx") == [{"a": "2", "b": "4"}]


def test_rows_beyond_a_wrongly_stated_range_are_read(read):
    data = with_sheet_xml(as_workbook({"S": [HEADER, *BODY]}), lambda xml: xml.replace(b"A1:D3", b"A1:B2"))
    assert read(data, "t.xlsx") == CLEAN


def test_a_workbook_that_unpacks_to_far_more_is_refused(read):
    data = with_sheet_xml(as_workbook({"S": [HEADER]}), lambda xml: xml + b" " * (20 << 20))
    with pytest.raises(FobError, match="100 times its size"):
        read(data, "t.xlsx")


def test_json_lines_keep_their_types_and_digits(read):
    text = '\ufeff{"ID": "007", "n": 1.5, "big": 12345678901234567.89, "tags": [1]}\r\n\r\n'
    assert read(text, "t.jsonl", columns=["id"]) == [
        {"id": "007", "n": 1.5, "big": "12345678901234567.89", "tags": [1]}
    ]


@pytest.mark.parametrize(
    "line", ["{", "[1]", '{"id": 1, "id": 2}', '{"id": NaN}', '{"other": 1}', pytest.param("[" * 100_000, id="deep")]
)
def test_a_bad_json_line_is_named(read, line):
    with pytest.raises(FobError, match="row 2 "):
        read('{"id": 0}\n' + line, "t.jsonl", columns=["id"])
