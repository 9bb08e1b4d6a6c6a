"""Other writers, killed ones, damaged values, and servers that are full, frozen or gone."""

import contextlib
import fractions
import json
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import torch

from support.redis_server import running
from support.stores import plain, sample
from tensorgrove import NonTensorData, TensorDict, TensorDictStore
from tensorgrove._stores.redis._backend import Redis
from tensorgrove._stores.redis._server import Server

pytestmark = [pytest.mark.one_route, pytest.mark.filterwarnings("ignore:.*fork")]

SPACE = "tensordict:{id}:"


def opened(server, **options):
    return TensorDictStore.from_store(td_id="id", **server.options, **options)


def rows(number, count=4):
    """Every leaf tells the number."""
    leaves = {"a": torch.full((count, 500), number), "n": {"b": torch.full((count,), number)}}
    return TensorDict({**leaves, "text": [str(number)] * count}, [count])


def numbers_in(td):
    found = {*td["a"].unique().tolist(), *td["n", "b"].unique().tolist()}
    return found | set(map(int, td.get("text").tolist()))


@contextlib.contextmanager
def forked(work, *args):
    process = multiprocessing.get_context("fork").Process(target=work, args=args)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def test_a_reader_sees_whole_writes_of_others(server):
    store = rows(0).to_store(td_id="id", **server.options)

    def write(first):
        torch.set_num_threads(1)
        for number in range(first, 10**9, 2):
            store[[0, 3]] = rows(number, 2) if number % 4 < 2 else rows(number, 2).to_dict()

    seen, deadline = set(), time.monotonic() + 300
    with forked(write, 1) as odd, forked(write, 2) as even:
        while len(seen) < 60 or len({number % 2 for number in seen - {0}}) < 2:
            assert (odd.is_alive(), even.is_alive(), time.monotonic() < deadline) == (True,) * 3
            (number,) = numbers_in(store[[0, 3]])
            seen.add(number)
    assert len(numbers_in(store[[0, 3]])) == 1


WRITES = {
    "rows": lambda store: store.__setitem__([0, 1, 2, 3], rows(1)),
    "rows and a new key": lambda store: store.__setitem__(
        [0, 1, 2, 3], rows(1).set("new", torch.ones(4))
    ),
    "new shapes": lambda store: store.update(rows(1).set("a", torch.ones(4, 9, dtype=torch.int8))),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_writer_killed_at_any_point_leaves_the_old_data(write, server):
    store = rows(0).to_store(td_id="id", **server.options)
    send = redis.connection.AbstractConnection.send_packed_command

    def write_until(budget):
        own = opened(server)

        def send_some(connection, command, check_health=True):
            nonlocal budget
            data = b"".join(command)
            send(connection, [data[:budget]], check_health)
            if (budget := budget - len(data)) < 0:
                os.kill(os.getpid(), signal.SIGKILL)

        redis.connection.AbstractConnection.send_packed_command = send_some
        write(own)

    for kills, budget in enumerate(range(0, 10**6, 2000)):
        with forked(write_until, budget) as writer:
            writer.join(120)
        if writer.exitcode != -signal.SIGKILL:
            assert (writer.exitcode, kills > 0) == (0, True)
            break
        assert plain(store.to_tensordict()) == plain(rows(0))
    assert numbers_in(store) == {1}
    assert all(server.raw.ttl(key) > 0 for key in server.raw.keys("*staged*"))


def test_staged_objects_expire_whichever_command_is_the_last(server, monkeypatch):
    store, send, lives = rows(0).to_store(**server.options), Server.send, []

    def one_by_one(self, subject, commands):
        for command in commands:
            yield from send(self, subject, [command])
            lives.extend(map(server.raw.ttl, server.raw.keys("*staged*")))

    monkeypatch.setattr(Server, "send", lambda *args: list(one_by_one(*args)))
    store["words"] = list("abcd")
    assert min(lives) > 0
    assert store.get("words").tolist() == list("abcd")


def test_a_write_between_anothers_read_and_write_is_not_mixed_in(server, monkeypatch):
    store = rows(0).to_store(td_id="id", **server.options)
    other, run = opened(server), Server.run

    def run_then_interfere(*args):
        monkeypatch.undo()
        result = run(*args)
        other[:2] = rows(5, 2)
        return result

    monkeypatch.setattr(Server, "run", run_then_interfere)
    store[:2] = {"a": 0, "n": {"b": 1}}
    assert (store[0]["a"][0], store[0]["n", "b"], store[0]["text"]) == (0, 1, "5")


@pytest.mark.parametrize(
    "change",
    [
        lambda td: td.add_(1),
        lambda td: td.unbind(0)[0].mul_(2),
        lambda td: td.masked_fill_(torch.arange(4) == 3, 9),
        lambda td: td.__setitem__(0, 7),
        lambda td: td.copy_(td.to_tensordict().select("n").zero_()),
    ],
)
def test_a_change_that_reads_keeps_a_write_that_came_between(change, server, monkeypatch):
    store, expected = rows(0).to_store(td_id="id", **server.options), rows(0)
    other, commit = opened(server), Redis._commit

    def interfere_then_commit(backend, before):
        if backend._steps:
            monkeypatch.undo()
            other[:2] = rows(5, 2)
        commit(backend, before)

    monkeypatch.setattr(Redis, "_commit", interfere_then_commit)
    change(store)
    expected[:2] = rows(5, 2)
    change(expected)
    assert plain(store) == plain(expected)


@pytest.mark.parametrize("shares_a_handle", [True, False])
def test_first_writers_race_to_make_the_entries(shares_a_handle, server):
    store = TensorDictStore(batch_size=[4], td_id="id", **server.options)
    start = threading.Barrier(4, timeout=120)

    def write(at):
        own = store if shares_a_handle else opened(server)
        start.wait()
        own[at] = rows(at + 1)[0]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert [numbers_in(store[at : at + 1]) for at in range(4)] == [{1}, {2}, {3}, {4}]
    assert not server.raw.keys("*staged*")


DAMAGE = {
    "deleted": ("obs", lambda raw: raw.delete(SPACE + "d:obs")),
    "truncated": ("obs", lambda raw: raw.set(SPACE + "d:obs", b"\0" * 47)),
    "another type": ("each", lambda raw: raw.set(SPACE + "d:each", "text")),
    "a lost row": ("each", lambda raw: raw.hdel(SPACE + "d:each", 3)),
    "a truncated row": ("each", lambda raw: raw.hset(SPACE + "d:each", 0, 'j"a')),
    "a lost object": ("note", lambda raw: raw.delete(SPACE + "d:note")),
    "a truncated object": ("note", lambda raw: raw.set(SPACE + "d:note", '"h')),
    "lost fields": ("obs", lambda raw: raw.delete(SPACE + "m:obs")),
    "a bad dtype": ("obs", lambda raw: raw.hset(SPACE + "m:obs", "dtype", "torch.load")),
    "a bad shape": ("obs", lambda raw: raw.hset(SPACE + "m:obs", "shape", "[4, -3]")),
    "unregistered": ("obs", lambda raw: raw.srem(SPACE + "__keys__", "obs")),
}


@pytest.mark.parametrize(("key", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_an_error_that_names_the_key(key, damage, server):
    store = sample().to_store(td_id="id", **server.options)
    damage(server.raw)
    for read in (lambda: store[0], store.to_tensordict, lambda: opened(server)[0]):
        with pytest.raises(OSError, match=f'entry "{key}" of store'):
            read()


def test_large_reads_are_checked_too(server):
    store = TensorDict(x=torch.ones(100_000)).to_store(td_id="id", **server.options)
    opened(server)["x"] = torch.ones(100_000, dtype=torch.int32)
    assert plain(store["x"][:1]) == (torch.int32, (1,), "[1]")
    server.raw.set(SPACE + "d:x", bytes(399_999))
    with pytest.raises(OSError, match='"x"'):
        store["x"]


def test_a_write_does_not_fill_a_lost_value_with_zeros(server):
    store = rows(0).to_store(td_id="id", **server.options)
    server.raw.delete(SPACE + "d:n.b")
    with pytest.raises(OSError, match='"n", "b"'):
        store[3] = rows(1)[0]
    assert not server.raw.exists(SPACE + "d:n.b")
    del store["n", "b"]
    assert not store["a"].any()


def test_a_staged_value_that_is_evicted_is_an_error(server, monkeypatch):
    store, send = rows(0).to_store(td_id="id", **server.options), Server.send

    def evict_before_the_last(self, subject, commands):
        replies = send(self, subject, commands[:-1])
        server.raw.delete(*server.raw.keys("*staged*") or ["none"])
        return [*replies, *send(self, subject, commands[-1:])]

    monkeypatch.setattr(Server, "send", evict_before_the_last)
    with pytest.raises(OSError, match='"large"'):
        store["large"] = torch.ones(4, 100_000)
    assert plain(store) == plain(rows(0))


def test_a_later_format_is_refused(server):
    sample().to_store(td_id="id", **server.options)
    server.raw.set(SPACE + "__tensorgrove__", json.dumps({"version": 2}))
    with pytest.raises(OSError, match="format 2"):
        opened(server)


@pytest.mark.parametrize("index", [..., 1])
def test_pickles_need_consent(index, server, monkeypatch):
    store, third = (
        TensorDictStore(batch_size=[2], td_id="id", **server.options),
        fractions.Fraction(1, 3),
    )
    store[index] = TensorDict(x=NonTensorData(third))
    assert opened(server, allow_pickle=True)[1]["x"] == third
    monkeypatch.setattr("pickle.loads", None)
    assert "'x'" in repr(store)
    with pytest.raises(RuntimeError, match=r'"x".*allow_pickle=True'):
        store[1]
    with pytest.raises(TypeError, match="allow_pickle"):
        opened(server, allow_pickle="False")


def test_the_server_does_not_choose_what_is_imported(server, tmp_path, monkeypatch):
    (tmp_path / "uninvited.py").write_text("raise AssertionError")
    monkeypatch.syspath_prepend(tmp_path)
    sample().to_store(td_id="id", **server.options)
    server.raw.set(SPACE + "__tensorclass__", "uninvited.Step")
    with pytest.warns(UserWarning, match=r"uninvited\.Step"):
        assert type(opened(server)[0]) is TensorDict


def test_a_leaf_above_the_string_limit(server):
    schema = {"small": ([], torch.uint8), "huge": ([2**20], torch.uint8)}
    with pytest.raises(redis.ResponseError, match=r'"huge".*proto-max-bulk-len'):
        TensorDictStore.from_schema(schema, batch_size=[513], **server.options)
    assert server.raw.keys() == []


def test_a_full_server_refuses_writes_and_still_reads_and_deletes():
    with running() as server:
        store = rows(0).to_store(**server.options)
        large = TensorDict(x=torch.ones(100_000)).to_store(**server.options)
        server.raw.config_set("maxmemory", 1)
        assert large["x"].sum() == 100_000
        large.clear_redis()
        for write in WRITES.values():
            with pytest.raises(redis.ResponseError, match="maxmemory"):
                write(store)
        assert plain(store) == plain(rows(0))
        del store["a"]
        store.clear_redis()
        assert server.raw.keys() == []


def test_a_frozen_or_stopped_server_is_an_error():
    with running() as server:
        patient = rows(0).to_store(td_id="id", **server.options)
        connection = patient._catalog.backend.server._client.connection_pool.make_connection()
        assert (connection.socket_timeout, connection.socket_connect_timeout) == (10, 10)
        assert connection.retry._retries == 0
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        with pytest.raises(redis.TimeoutError, match=str(server.options["port"])):
            opened(server, socket_timeout=0.1)
        server.process.send_signal(signal.SIGCONT)
        assert numbers_in(patient) == {0}
        # By its socket file, since another program may be given the port.
        store = TensorDictStore.from_store(td_id="id", unix_socket_path=server.socket_path)
        server.process.kill()
        server.process.wait()
        for call in (lambda: store[0], *(lambda w=write: w(store) for write in WRITES.values())):
            with pytest.raises(redis.ConnectionError, match="'id'"):
                call()


def test_a_dropped_connection_is_made_anew(server):
    store = rows(0).to_store(**server.options)
    server.raw.client_kill_filter(_type="normal", skipme=True)
    with contextlib.suppress(redis.ConnectionError):  # if the call is quicker than the news
        store[0]
    assert numbers_in(store) == {0}
