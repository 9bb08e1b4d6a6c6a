"""describe(), the view for notebooks, and print options."""

import re
from html.parser import HTMLParser

import pytest
import torch

from tensorgrove import TensorDict, get_printoptions, lazy_stack, set_printoptions

NAN = float("nan")
MARKUP = "<script>alert('&\")</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_describe_summarises_each_leaf():
    td = TensorDict(x=[1.0, NAN, 5.0], n={"flag": [True, False, True]}, note="a", batch_size=[3])
    facts = td.describe()
    assert facts["x"] == ((3,), torch.float32, 3, 12, 1.0, 5.0, 3.0, 1)
    assert facts["n", "flag"].mean == pytest.approx(2 / 3)
    assert facts["note"].dtype is None
    assert len(repr(facts).splitlines()) == 1 + len(facts)


@pytest.mark.parametrize(
    "tensor", [torch.zeros(0), torch.full((2,), NAN), torch.zeros(2, device="meta")]
)
def test_describe_has_no_range_where_there_is_no_number(tensor):
    summary = TensorDict(x=tensor).describe()["x"]
    assert (summary.min, summary.max, summary.mean) == (None, None, None)


def test_describe_keeps_large_integers_exact():
    assert TensorDict(x=[2**62 + 1, 0]).describe()["x"].max == 2**62 + 1


def test_describe_pools_the_members_of_a_lazy_stack():
    summary = lazy_stack([TensorDict(x=[1.0]), TensorDict(x=[2.0, 6.0])]).describe()["x"]
    assert (summary.shape, summary.numel, summary.mean) == ((2, -1), 3, 3.0)


def test_the_view_folds_at_each_container():
    page = Page(TensorDict(a={"b": {"c": torch.zeros(2, 7)}})._repr_html_())
    assert page.tags.count("details") == 3
    assert re.search(r"\[2, 7\] +float32 +56 B  0, 0, 0, 0, 0, 0, \.\.\.", page.text)


def test_the_columns_of_the_view_line_up():
    inner = {"done": torch.zeros(4, 1, dtype=torch.bool)}
    td = TensorDict(pixels=torch.zeros(4, 3, 64, 64), next=inner, batch_size=[4])
    rows = re.findall(r';left:(\d+)ch">(.*?)<span', td._repr_html_())
    assert len({left for left, _ in rows}) == 1
    assert [cells for _, cells in rows] == [
        " shape           dtype            size  ",
        " [4]             TensorDict             ",
        " [4]             TensorDict             ",
        " [4, 1]          bool              4 B  ",
        " [4, 3, 64, 64]  float32     192.0 KiB  ",
    ]


@pytest.mark.parametrize(
    ("tensor", "values"),
    [
        (torch.arange(12).view(3, 4).T, "0, 4, 8, 1, 5, 9, ..."),
        (torch.tensor(0.123456, requires_grad=True), "0.1235"),
        (torch.tensor([True, False]), "True, False"),
        (torch.tensor([2**63], dtype=torch.uint64), str(2**63)),
        (torch.ones(1).expand(2**20, 2**20), "1, 1, 1, 1, 1, 1, ..."),
        (torch.zeros(0, 3), ""),
        (torch.zeros(3, device="meta"), ""),
        (torch.eye(2, device="cpu").to_sparse(), ""),
    ],
)
def test_the_view_shows_first_values(tensor, values):
    html = TensorDict(x=tensor)._repr_html_()
    assert re.findall(r'opacity:\.7">(.*?)</span>', html)[-1] == values


def test_the_view_shows_no_placeholder_for_what_is_in_an_hdf5_store(tmp_path):
    store = TensorDict(x=torch.full((2,), 7)).to_h5(tmp_path / "a.h5")
    html = TensorDict(stored=store)._repr_html_()
    assert "int64" in html
    assert re.findall(r'opacity:\.7">(.*?)</span>', html)[-1] == ""


@pytest.mark.parametrize("show", [lambda td: td, lambda td: td.describe()])
def test_keys_names_and_text_stay_text(show):
    td = TensorDict({MARKUP: {MARKUP: [1]}, "note": MARKUP}, [1], names=[MARKUP])
    page = Page(show(td)._repr_html_())
    assert "script" not in page.tags
    assert MARKUP in page.text


def test_print_options_last_as_long_as_their_block():
    td = TensorDict(b=1, a=2)
    before = repr(td), get_printoptions()
    with set_printoptions(compact=False, sort_keys="insertion"):
        assert [line.split(":")[0].strip() for line in repr(td).splitlines()[2:4]] == ["b", "a"]
    assert (repr(td), get_printoptions()) == before
    with pytest.raises(TypeError, match="colour"):
        set_printoptions(colour=True)
