"""Padding, grouping, packing and merging."""

import pytest
import torch

from support.containers import as_lists, assert_holds, numbered, traceable
from support.kinds import Record, lazily
from support.plain import assert_leaves, leaves_of
from tensorgrove import TensorDict, group_by, merge_tensordicts, pad_sequence, unpad_sequence
from tensorgrove.utils import isin, remove_duplicates


@pytest.fixture
def samples():
    return [
        TensorDict({"a": [1], "n": {"b": [[2.0], [3.0]]}}),
        TensorDict({"n": {"b": [[4.0]]}, "a": [5, 6, 7]}),
    ]


class TestPadSequence:
    def test_each_entry_is_padded_to_its_own_longest(self, samples):
        padded = pad_sequence(samples)
        assert padded.batch_size == (2,)
        assert as_lists(padded) == {
            "a": [[1, 0, 0], [5, 6, 7]],
            "n": {"b": [[[2], [3]], [[4], [0]]]},
        }

    def test_side_values_and_masks(self, samples):
        padded = pad_sequence(
            samples, padding_value={"a": -1}, padding_side="left", return_mask="valid"
        )
        assert padded["a"].tolist() == [[-1, -1, 1], [5, 6, 7]]
        assert padded["n", "b"].tolist() == [[[2], [3]], [[0], [4]]]
        assert as_lists(padded["valid"]) == {
            "a": [[False, False, True], [True, True, True]],
            "n": {"b": [[True, True], [False, True]]},
        }

    def test_a_batch_dimension_is_padded_too(self):
        ids = numbered((2, 3))
        padded = pad_sequence([traceable(ids[:, :1]), traceable(ids)], pad_dim=1)
        assert_holds(padded[1], ids)
        assert padded[0]["id"].tolist() == [[0, 0, 0], [3, 0, 0]]
        assert padded[0]["text"] == [["t0", None, None], ["t3", None, None]]

    def test_large_integers_are_kept_exactly(self):
        padded = pad_sequence([TensorDict(a=[2**62 + 1]), TensorDict(a=[1, 2])])
        assert padded["a"].tolist() == [[2**62 + 1, 0], [1, 2]]

    def test_the_text_of_a_whole_sample_is_stacked(self, samples):
        named = [sample.set("name", name) for sample, name in zip(samples, "pq", strict=True)]
        assert pad_sequence(named)["name"] == ["p", "q"]

    @pytest.mark.parametrize("side", ["left", "right"])
    def test_unpadding_undoes_it(self, samples, side):
        restored = unpad_sequence(pad_sequence(samples, return_mask=True, padding_side=side))
        assert [as_lists(row) for row in restored] == [as_lists(sample) for sample in samples]

    def test_unpadding_with_one_mask_for_all(self):
        ids = numbered((2, 3))
        first, second = unpad_sequence(traceable(ids), torch.tensor([[1, 0, 0], [0, 1, 1]]) > 0)
        assert_holds(first, ids[0, :1])
        assert_holds(second, ids[1, 1:])

    @pytest.mark.parametrize(
        ("call", "error", "words"),
        [
            (lambda tds: pad_sequence([]), RuntimeError, "at least one|empty"),
            (lambda tds: pad_sequence(tds, padding_value={"c": 1}), KeyError, '"c"'),
            (lambda tds: pad_sequence(tds, padding_side="up"), ValueError, "up"),
            (
                lambda tds: pad_sequence([tds[0], tds[1].exclude("a")]),
                (KeyError, RuntimeError),
                '"a"',
            ),
            (lambda tds: unpad_sequence(pad_sequence(tds)), ValueError, "masks"),
            (
                lambda tds: unpad_sequence(
                    traceable(numbered((1, 3))), torch.tensor([[True, False, True]])
                ),
                ValueError,
                "gap",
            ),
        ],
    )
    def test_bad_arguments_are_named(self, samples, call, error, words):
        with pytest.raises(error, match=words):
            call(samples)


class TestGroupBy:
    @pytest.mark.parametrize(
        ("labels", "expected"),
        [
            ([7, 2, 7, 2, 5], [2, 5, 7]),
            ([[1, 1], [0, 9], [1, 1], [0, 9], [1, 0]], [[0, 9], [1, 0], [1, 1]]),
            (["z", "a", "z", "a", "m"], ["a", "m", "z"]),
        ],
    )
    def test_groups_are_sorted_and_keep_the_order_of_their_rows(self, labels, expected):
        values, groups = group_by(traceable(numbered((5,))).set("label", labels), "label")
        assert (values if isinstance(values, list) else values.tolist()) == expected
        for group, ids in zip(groups, [[1, 3], [4], [0, 2]], strict=True):
            assert_holds(group.exclude("label"), torch.tensor(ids))

    def test_bad_arguments_are_named(self):
        td = traceable(numbered((2,)))
        for subject, key, error in [(td, "no", KeyError), (td, "n", TypeError)]:
            with pytest.raises(error, match=rf"\b{key}\b"):
                group_by(subject, key)
        with pytest.raises(ValueError, match="batch"):
            group_by(td[0], "id")


class TestPack:
    @pytest.fixture
    def td(self):
        return TensorDict(
            {"x": torch.randn(4, 2, 3), "id": torch.randn(4), "n": {"y": torch.randn(4, 2)}}, [4]
        )

    def test_columns_are_in_the_order_of_the_sorted_keys(self, td):
        flat, layout = td.pack()
        assert (layout.keys, layout.offsets, layout.numel) == (
            ("id", ("n", "y"), "x"),
            (0, 1, 3),
            9,
        )
        assert torch.equal(
            flat, torch.cat([td["id"][:, None], td["n", "y"], td["x"].flatten(1)], 1)
        )
        assert torch.equal(td.pack(0)[0], flat.T)
        assert torch.equal(lazily(td).pack(layout=layout)[0], flat)

    def test_unpacking_takes_any_batch(self, td):
        flat, layout = td.pack()
        assert_leaves(layout.unpack(flat.view(2, 2, 9)), leaves_of(td.view(2, 2)), (2, 2))

    def test_a_layout_is_a_value_and_remembers_a_tensorclass(self, td):
        assert len({td.pack()[1], td[:2].pack(1)[1]}) == 1
        flat, layout = Record.from_tensordict(td).pack()
        assert torch.equal(layout.unpack(flat).x, td["x"])

    @pytest.mark.parametrize(
        "entry", [torch.ones(4).long(), "text", torch.ones(4, 5)], ids=["dtype", "text", "shape"]
    )
    def test_an_entry_that_does_not_fit_is_named(self, td, entry):
        _, layout = td.pack()
        with pytest.raises((TypeError, ValueError, RuntimeError), match='"x"'):
            td.set("x", entry).pack(layout=layout)


def test_merging_takes_the_first_value_or_asks():
    parts = [TensorDict(both=1, n={"a": 2, "both": 3}), TensorDict(n={"both": 4, "b": 5}, both=6)]
    before = [as_lists(part) for part in parts]
    assert as_lists(merge_tensordicts(*parts)) == {"both": 1, "n": {"a": 2, "both": 3, "b": 5}}
    summed = merge_tensordicts(*parts, callback_exist=torch.add)
    assert (summed["both"], summed["n", "both"]) == (7, 7)
    by_key = merge_tensordicts(*parts, callback_exist={("n", "both"): torch.mul})
    assert (by_key["both"], by_key["n", "both"]) == (1, 12)
    assert [as_lists(part) for part in parts] == before


def test_isin_compares_whole_slices():
    td = TensorDict(x=[[1, 2], [2, 1], [1, 2]], batch_size=[3, 2])
    assert isin(td, td[:1], "x").tolist() == [True, False, True]
    assert isin(td, td[:, 1:], "x", dim=1).tolist() == [False, True]
    with pytest.raises(KeyError, match='"y"'):
        isin(td, td, "y")


def test_remove_duplicates_keeps_the_first_of_each_in_sorted_order():
    td = traceable(numbered((5,))).set("label", [8, 3, 8, 5, 3])
    unique, places = remove_duplicates(td, "label", return_indices=True)
    assert_holds(unique.exclude("label"), torch.tensor([1, 3, 0]))
    assert torch.equal(unique["label"][places], td["label"])
