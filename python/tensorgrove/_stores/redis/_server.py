"""The connection to a Redis server, and the one script through which stores read and change it."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensorgrove._base._optional import require

TIMEOUT_SECONDS = 10
SLAB_BYTES = 1 << 20
"""The most that a server takes in one argument however it is set up."""
_LONG_WRITE = 1 << 15
_LONG_READ = 1 << 12
"""From this many bytes on, the script's copies of a range cost more than another command."""

# The server starts a script only when all of it has arrived, and runs nothing else meanwhile. It
# does not undo one that fails, so all that could make a step fail is checked before the first.
_SCRIPT = b"""
local plan, payloads = cjson.decode(ARGV[1]), 1
local function stamp()
  local structure = {redis.call('SMEMBERS', KEYS[1]), redis.call('MGET', KEYS[2], KEYS[3], KEYS[4])}
  return redis.sha1hex(cjson.encode(structure))
end
if plan.stamp ~= '' and plan.stamp ~= stamp() then return {0} end
for number, check in ipairs(plan.checks) do
  local found = redis.pcall(unpack(check, 2))
  if check[2] == 'TTL' then found = math.min(found, 1) end
  if type(found) == 'table' then
    for i = 1, #found do found[i] = found[i] or '' end
    found = found.err or table.concat(found, '|')
  end
  if found ~= check[1] then return {number, found} end
end
-- Some releases would spell a large number with an exponent.
local function whole(number) return string.format('%d', number) end
local function put(command, key, spans)
  payloads = payloads + 1
  local payload, used = ARGV[payloads], 0
  if #spans == 2 then return redis.call(command, key, whole(spans[1]), payload) end
  for i = 1, #spans, 2 do
    redis.call(command, key, whole(spans[i]), payload:sub(used + 1, used + spans[i + 1]))
    used = used + spans[i + 1]
  end
end
local results = {-1}
for _, step in ipairs(plan.steps) do
  local verb, key, given, result = step[1], step[2], step[3], {}
  if verb == 'read bytes' then
    for i = 1, #given, 2 do
      local last = given[i] + given[i + 1] - 1
      result[#result + 1] = redis.call('GETRANGE', key, whole(given[i]), whole(last))
    end
    result = #result == 1 and result[1] or table.concat(result)
  elseif verb == 'read fields' then
    for i = 1, #given do result[i] = redis.call('HGET', key, whole(given[i])) end
  elseif verb == 'write bytes' then put('SETRANGE', key, given)
  elseif verb == 'write fields' then put('HSET', key, given)
  elseif verb == 'move' then
    if redis.call('EXISTS', key) == 1 then
      redis.call('RENAME', key, given)
      redis.call('PERSIST', given)
    end
  elseif verb == 'stamp' then result = stamp()
  elseif verb == 'expect' then -- of the read before it; both come before any write
    local read = table.remove(results)
    if type(read) == 'table' then read = table.concat(read, '\\0') end
    if redis.sha1hex(read) ~= given then return {0} end
  else result = redis.call(unpack(step)) end
  results[#results + 1] = result
end
return results
"""
_DIGEST = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()


class Step(NamedTuple):
    """A command, or a verb of the script. Spans alternate an offset or a field with a length."""

    words: tuple[Any, ...]
    payload: bytes | memoryview | None = None


def bytes_in(reply: bytes | tuple[bytes, ...]) -> bytearray:
    """A copy of the reply to "read bytes", which may be in slabs."""
    return bytearray().join(reply) if isinstance(reply, tuple) else bytearray(reply)


def expecting(read: Step, reply: Any) -> list[Step]:
    """Steps that end the script, as an outdated stamp does, unless `read` gives `reply` again."""
    joined = b"\0".join(reply) if isinstance(reply, list) else bytes_in(reply)
    digest = hashlib.sha1(joined, usedforsecurity=False).hexdigest()
    return [read, Step(("expect", read.words[1], digest))]


Check = tuple[Any, ...]
"""The reply that is expected, followed by a command."""


class Refusal(NamedTuple):
    """Why no step was run: a check by its index, or else the stamp."""

    check: int | None
    found: Any = None


class Server:
    """`settings` are those of `redis.Redis`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._redis: Any = require("redis", feature="A Redis store", package="tensorgrove[redis]")
        self.settings = settings
        host, port = settings.get("host"), settings.get("port")
        self.address = settings.get("unix_socket_path") or f"{host}:{port}"
        self.unreachable = (self._redis.ConnectionError, self._redis.TimeoutError)
        """The errors of a server that does not answer."""
        defaults = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": settings.get("socket_timeout", TIMEOUT_SECONDS),
            "retry": self._redis.retry.Retry(self._redis.backoff.NoBackoff(), 0),
        }
        self._client = self._redis.Redis(**{**defaults, **settings, "decode_responses": False})
        self.is_closed = False

    def close(self) -> None:
        self.is_closed = True
        self._client.close()

    @contextlib.contextmanager
    def _naming(self, subject: str) -> Iterator[None]:
        if self.is_closed:
            raise ValueError(f"{subject} is closed")
        try:
            yield
        except self._redis.RedisError as error:
            raise type(error)(f"{subject}: {error}") from error

    def run(
        self,
        subject: str,
        watched: Sequence[str],
        stamp: str,
        checks: Sequence[Check],
        steps: Sequence[Step],
    ) -> list[Any] | Refusal:
        """Runs all steps as one, if the `watched` keys have `stamp` and the checks pass.

        `watched` is a set and three strings. An empty stamp matches any.
        """
        if _is_bulk_read(steps):
            # A full server takes no MULTI, and a new one lacks the script.
            with contextlib.suppress(self._redis.ResponseError):
                return self._read_ranges(subject, _call(watched, stamp, checks, ()), steps)
        with self._naming(subject):
            call = _call(watched, stamp, checks, steps)
            try:
                return _outcome(self._client.evalsha(_DIGEST, *call))
            except self._redis.exceptions.NoScriptError:
                return _outcome(self._client.eval(_SCRIPT, *call))

    def _read_ranges(
        self, subject: str, checking: Sequence[Any], steps: Sequence[Step]
    ) -> list[Any] | Refusal:
        """Reads in a transaction beside the script, which would copy the bytes several times.

        In slabs, since redis-py gathers a long reply in a buffer that it grows again and again.
        """
        counts = []
        with self._naming(subject), self._client.pipeline(transaction=True) as pipeline:
            pipeline.evalsha(_DIGEST, *checking)
            for _, key, (start, size) in (step.words for step in steps):
                firsts = range(start, start + size, SLAB_BYTES)
                counts.append(len(firsts))
                for first in firsts:
                    pipeline.getrange(key, first, min(first + SLAB_BYTES, start + size) - 1)
            replies = iter(pipeline.execute())
        if isinstance(refusal := _outcome(next(replies)), Refusal):
            return refusal
        return [tuple(itertools.islice(replies, count)) for count in counts]

    def send(self, subject: str, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Pipelines commands. One that fails gives its error in place of a reply."""
        with self._naming(subject), self._client.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute(raise_on_error=False))


def _call(
    watched: Sequence[str], stamp: str, checks: Sequence[Check], steps: Sequence[Step]
) -> tuple[Any, ...]:
    """What EVAL takes after the script. Every key in use is declared, as some servers demand."""
    commands = [step.words for step in steps]
    used = {check[2] for check in checks}
    used.update(key for words in commands for key in words[1 : 3 if words[0] == "move" else 2])
    keys = [key.encode() for key in (*watched, *used)]
    plan = json.dumps({"stamp": stamp, "checks": checks, "steps": commands})
    given = [step.payload for step in steps if step.payload is not None]
    # redis-py makes two system calls for each memoryview, but joins short bytes into one.
    payloads = [bytes(each) if len(each) < _LONG_WRITE else each for each in given]
    return len(keys), *keys, plan, *payloads


def _outcome(reply: list[Any]) -> list[Any] | Refusal:
    status, *results = reply
    return results if status < 0 else Refusal(status - 1 if status else None, *results)


def _is_bulk_read(steps: Sequence[Step]) -> bool:
    """Whether each step reads one range of bytes, and they are long."""
    ranges = [words[2] for words, _ in steps if words[0] == "read bytes" and len(words[2]) == 2]
    return len(ranges) == len(steps) and sum(size for _, size in ranges) > _LONG_READ * len(steps)


def settings_of(client: Any) -> dict[str, Any]:
    """What reaches the same server as a client of redis-py, be it blocking or asynchronous."""
    pool = getattr(client, "connection_pool", None)
    kind = getattr(getattr(pool, "connection_class", None), "__name__", None)
    if pool is None or kind not in ("Connection", "SSLConnection", "UnixDomainSocketConnection"):
        raise TypeError(
            f"the client must be a redis.Redis or redis.asyncio.Redis with a plain, TLS or Unix "
            f"connection, not a {type(client).__name__} with {kind or 'none'}"
        )
    kept = ("host", "port", "db", "username", "password", "credential_provider", "client_name")
    settings = {
        name: value
        for name, value in pool.connection_kwargs.items()
        if name.startswith("ssl_")
        or (name in (*kept, "socket_timeout", "socket_connect_timeout") and value is not None)
    }
    if kind == "UnixDomainSocketConnection":
        return {**settings, "unix_socket_path": pool.connection_kwargs["path"]}
    return {"host": "localhost", "port": 6379, **settings, "ssl": kind == "SSLConnection"}
