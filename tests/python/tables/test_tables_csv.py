import csv
import io
import warnings
from unittest import mock

import pandas as pd
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from support.tables import assert_same, values
from tensorgrove import _C, NonTensorStack, TensorDict, UnbatchedTensor

pytestmark = [pytest.mark.one_route, pytest.mark.filterwarnings("error:from_csv")]

CLEAN = "name,step,loss\nZoé,1,0.5\nBob,2,1234.25\n"
TABLE = {"name": ["Zoé", "Bob"], "step": [1, 2], "loss": [0.5, 1234.25]}


def read(data, **options):
    return TensorDict.from_csv(
        io.BytesIO(data.encode() if isinstance(data, str) else data), **options
    )


def written(td, **options):
    td.to_csv(buffer := io.StringIO(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n  \n", "\n,,\n", ",\n")),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1\xa0234"),
        CLEAN.replace("1234.25", '"1,234.25"'),
        CLEAN.replace("name,step", "name ,step ").replace("0.5", " +5E-1 "),
        CLEAN.replace("1234", "1\u202f234").replace("0.5", "5e-1"),
        CLEAN.strip(),
        "sep=;\n" + CLEAN.replace(",", ";"),
        *(
            title + CLEAN
            for title in ("Run 7\n", "Run 7,,\n,,\n", "By,me\nOn,Monday\n\n", "a,,b\n")
        ),
        "Run 7, second try\n" + CLEAN.replace(",", ";").replace(".", ","),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(data):
    assert repr(values(read(data))) == repr(TABLE)


@pytest.mark.parametrize(
    ("data", "words", "fix", "first"),
    [
        (b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n", "encoding=", {"encoding": "cp1251"}, ["Привет"]),
        ("a\nMałgorzata\n".encode("cp1250"), "encoding=", {"encoding": "cp1250"}, ["Małgorzata"]),
        ("a\ncrème\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, ["crème"]),
        ("a\tb\n1,234\t1\n", '"1,234" at line 2', {"thousands": ","}, [1234]),
        ("a;b\n1.234;0,5\n", '"1.234" at line 2', {"thousands": "."}, [1234]),
        ("a\n0,5\n1,25\n", "line 2 has 2 cells", {"sep": ";"}, [0.5, 1.25]),
        ("Title\na,b\nx,y\n", "line 2 has 2 cells.*skiprows", {"skiprows": 1}, ["x"]),
        ("a\n0.5\n9007199254740993\n", "would round", {"dtype": torch.float64}, [0.5, 2**53]),
    ],
)
def test_an_ambiguous_file_names_the_cause_and_the_fix(data, words, fix, first):
    with pytest.raises(ValueError, match=words):
        read(data)
    assert values(read(data, **fix))["a"] == first


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "empty"),
        ("\n,,\n", "empty"),
        ("a,b\n1,2\n3", "line 3 has 1 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ('a,b\n1,"x\ny', "line 2 is cut short"),
        (CLEAN.encode("utf-16")[:-1], "truncated"),
    ],
)
def test_a_broken_file_is_refused(data, words):
    with pytest.raises(ValueError, match=words):
        read(data)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("a\n1\n#DIV/0!\n2\n", "'#DIV/0!' at line 3"),
        ('a,b\n"1,234",1\n', "decimal or thousands"),
        ("a\n€1.5\n€2\n", "'€1.5' at line 2"),
        ("a,b\nx,1\nTotal,1\n", "line 3 looks like totals"),
    ],
)
def test_a_doubtful_file_is_read_with_a_warning(data, words):
    with pytest.warns(UserWarning, match=words):
        read(data)


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        ("9007199254740993 -9223372036854775808", torch.int64, [2**53 + 1, -(2**63)]),
        ("18446744073709551615 0", torch.uint64, [2**64 - 1, 0]),
        ("18446744073709551616 0", None, ["18446744073709551616", "0"]),
        ("\u22122 3", torch.int64, [-2, 3]),
        ("007 12", None, ["007", "12"]),
        ("TRUE false", torch.bool, [True, False]),
        ("NA 1.5 null -inf", torch.float64, [None, 1.5, None, float("-inf")]),
        ("NA FR 1_0 0x1", None, ["NA", "FR", "1_0", "0x1"]),
        ("2024-01-02", None, ["2024-01-02"]),
    ],
)
def test_the_type_of_a_column(cells, dtype, expected):
    td = read("\n".join(["a", *cells.split()]))
    assert (getattr(td["a"], "dtype", None), values(td)["a"]) == (dtype, expected)


def test_a_template_settles_types():
    like = TensorDict(n=[0], t=["x"], batch_size=[1])
    assert values(read("n,t\n007,1.50\n", like=like)) == {"n": [7], "t": ["1.50"]}


def test_every_column_gets_a_name_of_its_own():
    assert list(read(",a,a,a.1\n1,2,3,4\n").keys()) == ["Unnamed: 0", "a", "a.1", "a.1.1"]


def test_what_is_written():
    td = TensorDict(
        x=[0.1, 1e-7, 1e16, 100.0, float("nan")],
        b=[True, False, True, True, True],
        t=["a,b", 'c"d', "", None, " e"],
        batch_size=[5],
    )
    assert written(td) == (
        'x,b,t\n0.1,True,"a,b"\n1e-07,False,"c""d"\n1e+16,True,""\n100.0,True,\n,True," e"\n'
    )
    assert written(td[:1], sep=";") == 'x;b;t\n0.1;True;"a,b"\n'
    assert written(TensorDict(z=torch.tensor([1 - 2j]), batch_size=[1])) == "z\n(1-2j)\n"


@pytest.mark.parametrize(
    ("dtype", "bits"), [(torch.float64, torch.int64), (torch.float32, torch.int32)]
)
def test_floats_return_exactly(dtype, bits):
    limits, generator = torch.iinfo(bits), torch.Generator().manual_seed(0)
    floats = torch.randint(limits.min, limits.max, [20_000], dtype=bits, generator=generator).view(
        dtype
    )
    floats[:3] = torch.tensor([7.038531e-26, -0.0, torch.finfo(dtype).tiny / 4], dtype=dtype)
    floats[3] = torch.tensor(0x15AE43FD, dtype=torch.int32).view(torch.float32)
    td = TensorDict(x=floats, batch_size=floats.shape)
    assert_same(read(written(td), dtype=dtype), td)
    assert_same(read(written(td, expand=True)), td.double())
    assert_same(read(written(td[:9], expand=True, na_rep="")), td[:9].double())


def test_a_row_of_nulls_is_not_a_blank_row():
    td = TensorDict(x=[float("nan"), 1.0, float("nan")], t=[None, "a", None], batch_size=[3])
    assert values(read(written(td))) == values(td)
    assert len(pd.read_csv(io.StringIO(written(td.select("x"))))) == 3


@pytest.mark.parametrize("options", [{}, {"na_rep": ""}], ids=["ours", "through pandas"])
def test_formulas_go_behind_an_apostrophe(options):
    texts = ["=1", "+a", "-5", "@b", "\tc", "'=d", "''-e", "'f", "g=h"]
    td = TensorDict({"=t": texts, "n": -torch.ones(9, dtype=torch.int64)}, [9])
    td["o"] = NonTensorStack(*[-1.5] * 9)
    text = written(td, **options)
    assert pd.read_csv(io.StringIO(text)).to_dict("list") == {
        "'=t": ["'=1", "'+a", "'-5", "'@b", "'\tc", "''=d", "'''-e", "'f", "g=h"],
        "n": [-1] * 9,
        "o": [-1.5] * 9,
    }
    assert values(read(text)) == values(read(text, nrows=9)) == values(td)
    assert read(text, escape_formulas=False)["'=t"][0] == "'=1"
    plain = written(td, escape_formulas=False, **options)
    assert pd.read_csv(io.StringIO(plain))["=t"].tolist() == texts


TEXT = st.text(st.sampled_from(list("a1.,;|\t\r\n \"'=-é\ufeff")), max_size=4)


@given(st.lists(TEXT.filter(bool), min_size=1, max_size=3, unique=True), st.data())
def test_any_text_returns(names, data):
    rows = data.draw(st.integers(1, 3))
    cells = st.lists(TEXT, min_size=rows, max_size=rows)
    td = TensorDict({name: data.draw(cells) for name in names}, [rows])
    assert_same(read(written(td), like=td), td)


class PlainTokenizer(_C.CsvTokenizer):
    """Leaves every row to the parser."""

    def add_plain_rows(self, delimiter, spaced):
        pass


def outcome(text, **options):
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always")
        try:
            result = repr(values(read(text, **options)))
        except ValueError as error:
            result = str(error)
    return result, [str(doubt.message) for doubt in doubts]


UNQUOTED = ["", " ", "1", " 2.5", "x", "é", "\u2003"]
CELL = st.sampled_from([*UNQUOTED, '""', '"a,;"', ' "b"', '"c" ', 'd"', '"e""f"', '"\n"', '"'])
WIDTH = st.sampled_from([2] * 10 + [0, 1, 3])
ROW = st.tuples(
    WIDTH.flatmap(lambda width: st.lists(CELL, min_size=width, max_size=width)),
    st.sampled_from(["\n", "\r\n", "\r", "\n\r"]),
)


@given(st.sampled_from([",", ", ", ";", "\t", " ", "§"]), st.lists(ROW, max_size=5), st.booleans())
@example(",", [(["1", "1"], "\r\n"), ([], "\r"), (["1", "1"], "\n"), (["x", "1"], "\n")], True)
def test_plain_rows_are_cut_as_the_parser_cuts_them(between, rows, ends):
    text = "".join(between.join(cells) + end for cells, end in [(["a", "b"], "\n"), *rows])
    text, options = text if ends else text[:-1], {"sep": between[0], "skiprows": 0}
    with mock.patch.object(_C, "CsvTokenizer", PlainTokenizer):
        expected = outcome(text, **options)
    assert outcome(text, **options) == expected


def test_only_rows_that_need_the_parser_go_to_it():
    parsed = []

    class CountingTokenizer(_C.CsvTokenizer):
        def add_row(self, line, cells):
            parsed.append(line)
            super().add_row(line, cells)

    with mock.patch.object(_C, "CsvTokenizer", CountingTokenizer):
        td = read('a,b\r\n1,x\r\n2,"y\r\nz"\r\n\r\n"3","u,v"\r\n4,"w"""\r\n5,')
    assert values(td) == {"a": [1, 2, 3, 4, 5], "b": ["x", "y\r\nz", "u,v", 'w"', None]}
    assert parsed == [3, 7]


@pytest.mark.parametrize(
    "options", [{"decimal": ",", "thousands": ","}, {"decimal": ".."}, {"skiprows": -1}]
)
def test_impossible_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(CLEAN, **options)


def test_a_leaf_alone_is_no_table():
    with pytest.raises(TypeError, match="no columns"):
        written(NonTensorStack("a"))


def test_a_long_cell_leaves_the_limit_of_other_readers_alone(monkeypatch):
    limit = csv.field_size_limit()
    monkeypatch.setattr(csv, "field_size_limit", pytest.fail)
    assert read("a\n" + "x" * 200_000)["a"] == ["x" * 200_000]
    monkeypatch.undo()
    assert csv.field_size_limit() == limit


def test_other_options_go_to_pandas(tmp_path):
    td = read("id,on\n9007199254740993,1970-01-02\n,1970-01-01\n", parse_dates=["on"], nulls="fill")
    assert values(td) == {"id": [2**53 + 1, 0], "on": [86_400 * 10**9, 0]}
    td.to_csv(path := tmp_path / "t.csv")
    td.to_csv(path, mode="a", header=False)
    assert_same(TensorDict.from_csv(path), torch.cat([td, td]))


@pytest.mark.parametrize(
    ("leaf", "words"),
    [
        (torch.nested.nested_tensor([[1], [2, 3]], layout=torch.jagged), "jagged"),
        (UnbatchedTensor(torch.ones(2)), "unbatched"),
        (torch.ones(2).to_sparse(), "not a dense"),
    ],
)
def test_leaves_with_no_columns_are_named(leaf, words):
    with pytest.raises(ValueError, match=f'to_csv: entry "x" is {words}'):
        written(TensorDict(x=leaf, batch_size=[2]), expand=True)
