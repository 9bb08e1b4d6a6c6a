"""Jagged tensors, unbatched tensors, subclasses of Tensor, and parameters."""

import pickle

import pytest
import torch

import tensorgrove
from support.copies import pickled
from support.kinds import lazily
from tensorgrove import TensorDict, UnbatchedTensor, lazy_stack

ROWS = [[1.0], [2.0, 3.0, 4.0], [5.0, 6.0]]


def rows_of(nested):
    return [row.tolist() for row in nested.unbind()]


class TestJagged:
    @pytest.fixture
    def td(self):
        tokens = torch.nested.nested_tensor(list(map(torch.tensor, ROWS)), layout=torch.jagged)
        return TensorDict(tokens=tokens, id=torch.arange(3), batch_size=[3])

    def test_a_row_is_a_plain_tensor(self, td):
        assert td[1]["tokens"].tolist() == ROWS[1]
        assert [row["tokens"].tolist() for row in td.unbind(0)] == ROWS

    @pytest.mark.parametrize(
        "pick",
        [
            lambda td: td[1:],
            lambda td: td[[2, 0, 2]],
            lambda td: td[td["id"] != 1],
            lambda td: td.split(2)[1],
            lambda td: td.chunk(2)[0],
            lambda td: torch.cat([td, td]),
            lambda td: td.clone(),
            lambda td: td.consolidate(),
            pickled,
        ],
    )
    def test_rows_keep_their_lengths(self, td, pick):
        result = pick(td)
        assert rows_of(result["tokens"]) == [ROWS[number] for number in result["id"]]

    def test_arithmetic_and_casts(self, td):
        result = (td + td).double().neg_()["tokens"]
        assert (result.dtype, rows_of(result)[2]) == (torch.float64, [-10, -12])

    def test_padding(self, td):
        assert td.to_padded_tensor(9.0)["tokens"].tolist() == [[1, 9, 9], [2, 3, 4], [5, 6, 9]]

    def test_the_number_of_rows_is_checked(self, td):
        with pytest.raises(RuntimeError, match='"tokens"'):
            TensorDict(tokens=td["tokens"], batch_size=[2])


class TestUnbatched:
    @pytest.fixture
    def td(self):
        table = UnbatchedTensor(torch.arange(5.0))
        return TensorDict({"x": torch.ones(2, 3), "n": {"table": table}}, [2, 3])

    @pytest.mark.parametrize(
        "operation",
        [
            lambda td: td[1, 2],
            lambda td: td[[1, 0, 1]],
            lambda td: td[td["x"] > 0],
            lambda td: td.reshape(6).unsqueeze(0).expand(4, 6),
            lambda td: td.permute(1, 0).flip(0).repeat(2, 1),
            lambda td: td.gather(1, torch.tensor([[0], [2]])),
            lambda td: td.split(2, 1)[1],
            lambda td: td.pad([1, 1]),
            lambda td: torch.stack(td.unbind(1)),
            lambda td: torch.cat([td, td]),
        ],
    )
    def test_what_moves_rows_leaves_it_alone(self, td, operation):
        result = operation(td)
        assert result["x"].shape == result.batch_size
        assert type(result["n", "table"]) is UnbatchedTensor
        assert result["n", "table"].tolist() == [0, 1, 2, 3, 4]

    def test_views_share_it(self, td):
        assert td[0].unsqueeze(0)["n", "table"].data_ptr() == td["n", "table"].data_ptr()

    @pytest.mark.parametrize(
        "double",
        [
            lambda td: td + td,
            lambda td: td.mul_(2),
            lambda td: td.apply(lambda x: x * 2),
            lambda td: td.clone().double() * 2,
            lambda td: pickle.loads(pickle.dumps(td)) * 2,
        ],
    )
    def test_what_changes_values_changes_it(self, td, double):
        table = double(td)[0]["n", "table"]
        assert (type(table), table.tolist()) == (UnbatchedTensor, [0, 2, 4, 6, 8])

    @pytest.mark.parametrize("some", [1, slice(1), [0, 0], torch.tensor([True, False])])
    @pytest.mark.parametrize("every", [slice(None), [1, 0], torch.tensor([True, True])])
    def test_only_a_write_of_all_rows_changes_it(self, td, some, every):
        td[some] = td[some].clone()
        before = td.clone()
        with pytest.raises(RuntimeError, match='"table".*one value for all rows'):
            td[some] = td[some] + 1
        assert (td == before).all()
        td[every] = td[every] + 1
        assert td["n", "table"].tolist() == [1, 2, 3, 4, 5]

    @pytest.mark.parametrize(
        "join",
        [
            lambda a, b: torch.stack([a, b]),
            lambda a, b: torch.cat([a, b]),
            lambda a, b: tensorgrove.lazy_stack([a, b])["u"],
            lambda a, b: tensorgrove.lazy_stack([a, b]).contiguous(),
            lambda a, b: tensorgrove.pad_sequence([a, b]),
            lambda a, b: a.where(torch.tensor([True, False]), b),
        ],
    )
    def test_rows_with_different_ones_are_not_joined(self, join):
        def holding(tensor):
            return TensorDict(u=tensor, x=torch.zeros(2), batch_size=[2])

        table = torch.tensor([[1.0, torch.nan], [3.0, 4.0]])
        first = holding(UnbatchedTensor(table[0]))
        join(first, first.clone())
        for other in (holding(UnbatchedTensor(table[1])), holding(table[0])):
            for pair in ((first, other), (other, first)):
                with pytest.raises(RuntimeError, match='"u" is an UnbatchedTensor'):
                    join(*pair)

    def test_rows_with_different_ones_stay_apart_where_they_may(self, td):
        rows = TensorDict.maybe_dense_stack([td, td + 1])
        assert [row["n", "table"][0].item() for row in rows] == [0, 1]

    def test_set_at_indexes_its_own_dimensions(self, td):
        td.set_at_(("n", "table"), 9, 4).set_at_(("n", "table"), torch.tensor([7, 8]), slice(2))
        assert td["n", "table"].tolist() == [7, 8, 2, 3, 9]

    def test_it_has_no_say_in_the_batch_size(self, td):
        td.batch_size = []
        assert td.auto_batch_size_().batch_size == (2, 3)


class Tagged(torch.Tensor):
    pass


class TestSubclasses:
    @pytest.mark.parametrize(
        "operation",
        [
            lambda x: x.flip(0),
            lambda x: x.roll(1, 1),
            lambda x: x.repeat(2, 1),
            lambda x: x.repeat_interleave(2, 0),
            lambda x: x.gather(1, torch.tensor([[0], [2]])),
            lambda x: x.masked_fill(torch.eye(2, 3) > 0, 9),
            lambda x: x.where(torch.eye(2, 3) > 0, x * 2),
            lambda x: x.exp() + x,
            lambda x: x.clone().mul_(3),
            lambda x: x > 2,
            lambda x: x.sum(1),
            lambda x: x.double(),
            torch.zeros_like,
        ],
    )
    def test_results_keep_the_class(self, operation):
        plain = torch.arange(6.0).view(2, 3)
        td = TensorDict(tagged=plain.as_subclass(Tagged), plain=plain.clone(), batch_size=[2, 3])
        result = operation(td)
        assert (type(result["tagged"]), type(result["plain"])) == (Tagged, torch.Tensor)
        assert torch.equal(result["tagged"], operation(plain))

    def test_a_lazy_stack_reads_the_class_back(self):
        td = TensorDict(x=torch.ones(2, 3).as_subclass(Tagged), batch_size=[2])
        assert type(lazily(td)["x"]) is Tagged

    @pytest.mark.parametrize(
        "make", [torch.nn.Parameter, lambda x: x.as_subclass(Tagged)], ids=["parameter", "subclass"]
    )
    @pytest.mark.parametrize(
        "operation",
        [
            lambda td: td.copy(),
            lambda td: td.select("n").exclude("other"),
            lambda td: td.flatten_keys().unflatten_keys(),
            lambda td: td.to("cpu").float(),
            lambda td: td.apply(lambda x: x),
            lambda td: td.mul_(2).zero_(),
            lambda td: td.update_(td.clone()),
            lambda td: td.load_state_dict(td.clone().state_dict()),
            lambda td: td.lock_().share_memory_(),
            lambda td: td.empty().update(td),
            lambda td: lazy_stack([td])[0],
            lambda td: TensorDict(td.to_dict()),
        ],
    )
    def test_what_makes_no_new_tensor_keeps_the_very_object(self, make, operation):
        leaf = make(torch.ones(2))
        with torch.no_grad():
            assert operation(TensorDict({"n": {"w": leaf}}, [2]))["n", "w"] is leaf
