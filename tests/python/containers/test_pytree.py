"""Containers in torch's pytrees, and in the transforms that are built on them."""

import io

import pytest
import torch
from torch.utils import _pytree as pytree

from support.containers import as_lists, assert_holds, numbered, traceable
from support.kinds import KINDS, Record
from tensorgrove import TensorDict, UnbatchedTensor, is_non_tensor, lazy_stack


def sample(rows=3):
    return TensorDict(
        a=torch.randn(rows, 2), n={"b": torch.randn(rows, 5), "none": {}}, s="hi", batch_size=[rows]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_mapped_like_apply(kind):
    ids = numbered((2, 3, 4))
    td = TensorDict(id=ids, x=ids * 0.5, n={"y": torch.ones(2, 3, 4, 5)}, batch_size=ids.shape)
    td = KINDS[kind](td)
    mapped = pytree.tree_map(lambda x, y: x + y, td, td)
    assert (type(mapped), mapped.batch_size, mapped.is_locked) == (type(td), td.batch_size, False)
    assert as_lists(mapped) == as_lists(td.apply(lambda x: x * 2))


def test_leaves_come_in_order_with_their_paths():
    td = sample()
    found = pytree.tree_flatten_with_path(lazy_stack([td]))[0]
    assert [pytree.keystr(path) for path, _ in found] == ["[0]['a']", "[0]['n']['b']"]
    assert found[0][1] is td["a"]
    assert pytree.tree_leaves(td.get("s")) == []


def test_structure_ignores_sizes_and_objects_but_not_keys():
    spec = pytree.tree_structure(sample())
    assert spec == pytree.tree_structure(sample(4).set("s", "other"))
    assert spec == pytree.tree_structure(sample()[0])
    assert spec != pytree.tree_structure(sample().rename_key_("a", "c"))
    assert spec != pytree.tree_structure(sample().set("s", {}))


def test_leaves_are_never_paired_by_position():
    with pytest.raises(ValueError, match="mismatch"):
        pytree.tree_map(torch.sub, TensorDict(a=1, b=2), TensorDict(b=2, a=1))


@pytest.mark.parametrize(
    ("change", "batch"),
    [
        (lambda x: x.sum(-1), (3, 4)),
        (lambda x: x[..., None], (3, 4)),
        (lambda x: x[:2], (2, 4)),
        (lambda x: x[0], (4,)),
        (lambda x: x[None], (1, 3, 4)),
        (lambda x: x.flatten(0, 1), (12,)),
        (lambda x: x.sum(), ()),
    ],
)
def test_the_batch_size_follows_the_leaves(change, batch):
    td = TensorDict(
        a=torch.zeros(3, 4, 2),
        n={"b": torch.zeros(3, 4, 5), "none": {"s": "hi"}},
        batch_size=[3, 4],
        names=["x", "y"],
    )
    mapped = pytree.tree_map(change, td)
    assert {level.batch_size for level in (mapped, mapped["n"], mapped["n", "none"])} == {batch}
    assert mapped.get(("n", "none", "s")).batch_size == batch
    assert mapped["n", "none", "s"] == "hi"
    assert mapped.names == (["x", "y"] if batch == (3, 4) else [None] * len(batch))


def test_containers_without_tensors_keep_their_batch_size():
    assert pytree.tree_map(torch.neg, TensorDict(s=["a", "b"], batch_size=[2]))["s"] == ["a", "b"]
    td = TensorDict(u=UnbatchedTensor(torch.ones(7)), a=torch.ones(3), batch_size=[3])
    assert pytree.tree_map(torch.neg, td).batch_size == (3,)


def test_the_device_is_kept_only_while_it_is_true():
    td = sample().to("cpu")
    assert pytree.tree_map(torch.neg, td).device == torch.device("cpu")
    assert pytree.tree_map(lambda x: x.to("meta"), td).device is None


def test_text_stays_with_its_rows_or_there_is_an_error():
    ids = numbered((3, 3))
    td = traceable(ids)
    assert_holds(pytree.tree_map(torch.clone, td), ids)
    for index in (0, slice(1, None), None):
        with pytest.raises(ValueError, match='"text".*each row'):
            pytree.tree_map(lambda x, index=index: x[index], td)
        mapped = pytree.tree_map(lambda x, index=index: x[index], td, is_leaf=is_non_tensor)
        assert_holds(mapped, ids[index])


def with_text():
    text = {"text": [list("abc"), list("def"), list("ghi")]}
    return TensorDict(n={"x": torch.rand(3, 3, 3)}, notes=text, batch_size=[3, 3])


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.flip(0),
        lambda x: x.flip(-2) * 2,
        lambda x: (x + 1).roll(1, 0),
        lambda x: x[torch.randperm(3)],
        lambda x: x[:, [2, 0, 0]],
        lambda x: x.sort(0).values,
        lambda x: x.transpose(0, 1),
        lambda x: x.movedim(1, 0),
        lambda x: torch.cat([x[1:], x[:1]]),
        lambda x: x.flatten(0, 1).index_select(0, torch.randperm(9)).view(x.shape),
    ],
)
def test_a_map_cannot_move_rows_away_from_their_text(move):
    td = with_text()
    for tree in (td, {"inside": [td]}, lazy_stack([td, td])):
        with pytest.raises(ValueError, match='"notes".*each row'):
            pytree.tree_map(move, tree)
    # Neither a tensor beside the container nor one without the text is held to that.
    plain = [td["n", "x"], td.exclude("notes"), td.exclude("n")]
    assert pytree.tree_map(move, plain)[2]["notes", "text"] == td["notes", "text"]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (1 - x).double(),
        lambda x: x.flip(-1),
        lambda x: x - x[0] - x.mean(0),
        lambda x: x[..., [2, 0]],
        lambda x: torch.cat([x, x], -1),
        lambda x: torch.nn.functional.linear(x, torch.eye(3)),
        lambda x: torch.arange(2.0)[x.round().long()],
        lambda x: torch.from_numpy(x.numpy() + 1),
    ],
)
def test_a_map_that_leaves_rows_in_place_keeps_their_text(change):
    td = with_text()
    mapped = pytree.tree_map(lambda x, _: change(x), td, td)
    assert mapped["notes", "text"] == td["notes", "text"]
    assert mapped["n", "x"].equal(change(td["n", "x"]))


def test_leaves_need_not_be_tensors():
    td = sample()
    shapes = pytree.tree_map(lambda x: x.ndim, td)
    assert (shapes["n", "b"], shapes["s"], shapes.batch_size) == (2, "hi", (3,))
    assert pytree.tree_flatten(shapes) == ([2, 2], pytree.tree_structure(td))
    assert pytree.tree_map(lambda x: x.numpy(), td)["a"].shape == (3, 2)


def test_lazy_members_stay_unequal():
    td = lazy_stack([TensorDict(a=[1]), TensorDict(a=[2, 3], b=4)])
    doubled = pytree.tree_map(lambda x: x * 2, td)
    assert [as_lists(row) for row in doubled] == [{"a": [2]}, {"a": [4, 6], "b": 8}]
    td = lazy_stack([TensorDict(a=[1, 0], batch_size=[2]), TensorDict(a=[1, 1], batch_size=[2])])
    assert pytree.tree_map(lambda x: x[x > 0], td).batch_size == (2, -1)
    with pytest.raises(ValueError, match=r"\[\[\], \[2\]\]"):
        pytree.tree_map(lambda x: x[x > 0].squeeze(), td)
    td = TensorDict(a=[1, 2], none=lazy_stack([TensorDict()] * 2), batch_size=[2])
    assert pytree.tree_map(lambda x: x[:1], td)["none"].batch_size == (1,)


def test_specs_are_saved_as_json():
    td = TensorDict(td=traceable(numbered((2,))), s="hi", batch_size=[2], device="cpu", names=["x"])
    leaves, spec = pytree.tree_flatten(lazy_stack([td]))
    text = pytree.treespec_dumps(spec)
    assert "tensorgrove.TensorDict" in text
    again = pytree.tree_unflatten(leaves, pytree.treespec_loads(text))[0]
    assert (as_lists(again), again.names, again.device) == (as_lists(td), td.names, td.device)
    with pytest.raises(TypeError, match="JSON"):
        pytree.treespec_dumps(pytree.tree_structure(td.set_non_tensor("s", (1, 2))))


def test_vmap():
    def row(td, scale):
        assert (td.batch_size, td["s"]) == ((), "hi")
        return TensorDict(total=td["a"].sum() * scale + td["n", "b"].sum())

    td = sample()
    result = torch.vmap(row, in_dims=(0, None))(td, 2)
    torch.testing.assert_close(result["total"], td["a"].sum(1) * 2 + td["n", "b"].sum(1))


def test_derivatives():
    td = sample()
    cubes = lambda td: (td["a"] ** 3).sum()  # noqa: E731
    torch.testing.assert_close(torch.func.grad(cubes)(td)["a"], 3 * td["a"] ** 2)
    hessian = torch.func.hessian(cubes)(td)
    torch.testing.assert_close(hessian["a", "a"].view(6, 6), torch.diag(6 * td["a"].flatten()))
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        found = jacobian(lambda td: TensorDict(y=td["a"] ** 2, batch_size=[3]))(td)
        assert found.batch_size == (3,)
        torch.testing.assert_close(found["y", "a"].view(6, 6), torch.diag(2 * td["a"].flatten()))


@pytest.mark.one_route
@pytest.mark.parametrize("dynamic", [False, True])
def test_tree_map_compiles(dynamic):
    def step(td):
        return pytree.tree_map(lambda x, y: (x + y)[1:], td, td)

    torch.compiler.reset()
    # An older Dynamo cannot compare two classes that define `__eq__`.
    is_whole = torch.__version__ >= "2.14"
    compiled = torch.compile(step, fullgraph=is_whole, backend="aot_eager", dynamic=dynamic)
    record = Record(torch.ones(4), torch.ones(4), sample(4), batch_size=[4])
    for td in (sample(), sample(6), record, lazy_stack([sample(), sample()])):
        result, expected = compiled(td), step(td)
        assert (type(result), result.batch_size) == (type(expected), expected.batch_size)
        assert as_lists(result) == as_lists(expected)


class Model(torch.nn.Module):
    def forward(self, td):
        return td.select("s").set("y", td["a"].sum(1) + td["n", "b"].sum(1))


@pytest.mark.one_route
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_batch(strict):
    rows = {0: torch.export.Dim("rows")}
    shapes = ([rows, [rows, []], []],)
    program = torch.export.export(Model(), (sample(),), dynamic_shapes=shapes, strict=strict)
    program.example_inputs = None
    torch.export.save(program, file := io.BytesIO())
    for module in (program.module(), torch.export.load(file).module()):
        td = sample(7)
        result = module(td)
        assert (result.batch_size, result.get("s").batch_size, result["s"]) == ((7,), (7,), "hi")
        torch.testing.assert_close(result["y"], Model()(td)["y"])


@pytest.mark.one_route
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("text", "other"), [("a", "other"), (list("abc"), ["a", "b", "other"])])
def test_an_exported_program_refuses_other_text_than_it_has_built_in(strict, text, other):
    td = sample().set("s", text)
    program = torch.export.export(Model(), (td,), strict=strict)
    program.example_inputs = None
    torch.export.save(program, file := io.BytesIO())
    for module in (program.module(), torch.export.load(file).module()):
        assert module(td)["s"] == text
        with pytest.raises(ValueError, match="other"):
            module(sample().set("s", other))
