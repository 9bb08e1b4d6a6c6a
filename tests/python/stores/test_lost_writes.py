"""A write to a copy from a store raises if nothing can see it, and else changes the copy."""

import copy
import pickle

import pytest
import torch

import tensorgrove
from support.stores import BACKENDS, Place, plain
from tensorgrove import TensorClass, TensorDict

pytestmark = pytest.mark.one_route


@pytest.fixture(params=[*BACKENDS, "redis"])
def store(request, tmp_path):
    if request.param != "redis":
        return Place(request.param, tmp_path).save(data())
    return data().to_store(**request.getfixturevalue("server").options)


def data():
    x = torch.arange(-3.0, 3).view(3, 2)
    return TensorDict(x=x, n={"y": -x[:, 0]}, i=torch.arange(3), batch_size=[3])


class Point(TensorClass):
    x: torch.Tensor
    n: TensorDict
    i: torch.Tensor


def halved(tensor):
    tensor.div_(2)
    return tensor


def run(source, store):
    """Runs statements in a function, and gives their `result`."""
    names = {"torch": torch, "init": torch.nn.init, "F": torch.nn.functional, "halved": halved}
    names.update(tensorgrove=tensorgrove, TensorDict=TensorDict, copy=copy, pickle=pickle)
    torch.manual_seed(0)
    exec(f"def run(store, a, td, result=None):\n  {source}\n  return result", names)
    return names["run"](store, torch.ones(3, 2), data())


def assert_refused(sources, store):
    for source in sources:
        with pytest.raises(RuntimeError, match="would not reach .*(data|store)"):  # noqa: PT012
            run(source, store)
            pytest.fail(source)
    assert plain(store.to_tensordict()) == plain(data())


def assert_as_in_memory(sources, store, make=data):
    for source in sources:
        assert plain(run(source, store)) == plain(run(source, make())), source
    assert plain(store.to_tensordict()) == plain(data())


INITIALISERS = [
    *(f"init.{name}_(store['x'])" for name in ("zeros", "ones", "eye", "normal", "uniform")),
    *(f"init.{name}_(store['x'])" for name in ("orthogonal", "trunc_normal", "xavier_uniform")),
    "init.kaiming_normal_(store['x'], a=0.1)",
    "init.kaiming_uniform_(tensor=store['x'])",
    "init.constant_(store['n']['y'][1:], float(len(a)))",
    "init.zeros_(store['x'].T)",
    "result = init.zeros_(store.get('x'))",
]
LEAF_WRITES = [
    "torch.add(a, a, out=store['x'])",
    "result = torch.add(a, a, out=store['x'])",
    "torch.add(a[0], a[0], out=store['x'][0], alpha=2)",
    "torch.add(*[a, a], out=store.get('x'))",
    "torch.neg(a.view(-1), out=store['x'].view(-1))",
    "torch.max(a, 1, out=(a[:, 0].clone(), store['i']))",
    "torch._foreach_add_([a, store['x']], 1)",
    "torch.Tensor.add_(store['x'], 1)",
    "torch.neg_(store['x'].flatten())",
    "F.relu(store['x'], inplace=True)",
    "F.dropout(store['x'], 0.5, True, True)",
    "store['x'].view(-1).zero_()",
    "store['x'].view(-1)[0] = 1",
    "store['x'].view(-1)[1:] += 1",
    "store['x'].T[0].fill_(1)",
    "store['x'].detach().narrow(0, 0, 1).add_(1)",
    "store['x'].data.copy_(a)",
    "store['x'].data = a",
]
KEPT_LEAVES = [
    "result = store['x']; init.zeros_(result)",
    "result = store['x']; init.orthogonal_(result)",
    "result = store['x']; torch.add(a, a, out=result)",
    "result = store['x']; result.view(-1).zero_()",
    "result = store['x'].T; result.zero_()",
    "result = store['x'].T; init.zeros_(result)",
    "init.zeros_(result := store['x'])",
    "torch.add(a, a, out=(result := store['x']))",
    "kept = [store['x']]; init.zeros_(kept[0]); result = kept[0]",
    "kept = {}; init.zeros_(kept.setdefault('x', store['x'])); result = kept['x']",
    "kept = [store['x']]; torch._foreach_add_(kept, 1); result = kept[0]",
    "result = TensorDict(x=store['x']); init.zeros_(result['x'])",
    "result = TensorDict(x=store['x']); result['x'].view(-1).zero_()",
    "old = a\n  for _ in 'ab': old, result = store['x'], init.zeros_(old)",
    "result = halved(store['x'])",
    "result = store['x'].view(-1).div_(2)",
    "return store['x'].T.div_(2)",
    "result = store['x'].float().div_(2)",
    "result = torch.neg_(store['x'].flatten())",
    "result = F.relu(store['x'], inplace=True)",
    "result = torch.add(store['x'], 1, out=a)",
    "result = a; a.copy_(store['x'].view(3, 2))",
    "result = torch.nn.Parameter(store['x'].T).detach()",
    "result = pickle.loads(pickle.dumps(store['x'].T))",
    "result = torch.tensor(init._calculate_fan_in_and_fan_out(store['x']))",
]


def test_a_write_to_a_leaf_that_nothing_can_see_is_refused(store):
    assert_refused([*INITIALISERS, *LEAF_WRITES], store)


def test_a_leaf_that_is_kept_or_used_takes_writes(store):
    assert_as_in_memory(KEPT_LEAVES, store)


def test_a_statement_at_the_prompt_drops_its_result(store):
    with pytest.raises(RuntimeError, match="would not reach"):
        exec(compile("store['x'].T.zero_()", "<stdin>", "single"))


ROW_WRITES = [
    "store[1].get('x').add_(1)",
    "store[1].get(('n', 'y')).zero_()",
    "store[1].get('n').get('y').zero_()",
    "store[1].get('n').zero_()",
    "store[1].get('x')[0] = 1",
    "store[1:].get_at('x', 0).zero_()",
    "store[1:].select('x').zero_()",
    "store[1:].view(2, 1)['x'] = a[1:, None]",
    "store[1:].unsqueeze(0).exclude('i').get('x').zero_()",
    "init.zeros_(store[1].get('x'))",
    "torch.neg(a[0], out=store[1]['x'])",
    "torch.stack([td[0], td[0]], out=store[1:])",
    "tensorgrove.cat([td[:1], td[:1]], out=store[1:])",
    "td[1:].apply(torch.neg, out=store[1:])",
    "td[1:].gather(0, torch.tensor([0, 0]), out=store[1:])",
]
KEPT_ROWS = [
    "result = store[1].get('x').add_(1)",
    "result = store[1].get('n').add_(1)",
    "result = store[1].select('x').set('z', a[0])",
    "result = store[1]; result.get('x').add_(1)",
    "result = store[1]; result.get('n').zero_()",
    "result = store[1]; result.select('x').zero_()",
    "result = store[1]; init.zeros_(result.get('x'))",
    "result = a; store[1].get('missing', a).zero_()",
    "result = store[1:]; torch.stack([td[0], td[0]], out=result)",
    "rows = store[1]; result = copy.deepcopy(rows).add_(1)",
    "rows = store[1]; result = copy.copy(rows).set('z', a[0])",
    "rows = store[1]; result = pickle.loads(pickle.dumps(rows)).add_(1)",
]


def test_rows_from_redis_refuse_only_the_writes_that_nothing_can_see(server):
    store = data().to_store(**server.options)
    assert_refused([*ROW_WRITES, "del store[1]['x']"], store)
    assert_as_in_memory(KEPT_ROWS, store)
    assert b"tensorgrove._stores" not in pickle.dumps(store[1])


def test_so_do_the_rows_of_a_tensorclass(server):
    def make():
        return Point.from_tensordict(data())

    store = make().to_store(**server.options)
    writes = ["store[1].x = a[0]", "store[1].x += 1", "store[1].x.zero_()", "store[1].n.zero_()"]
    assert_refused(
        [*writes, "store[1].zero_()", "store[1:].x[0] = 1", "store[1].set('x', a[0])"], store
    )
    kept = ["rows = store[1]; rows.x = a[0]; result = rows.x", "result = store[1].x.add_(1)"]
    assert_as_in_memory([*kept, "result = store[1].add_(1).x"], store, make)
