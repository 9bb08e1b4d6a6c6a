"""A stand-in for Safety-Gymnasium: a point on a line, a hazard beyond 0.5, a cliff at -2."""

import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy


class Slip(ValueError):
    """An exception whose class only the simulator's interpreter has."""


def _box(low, high, size):
    return SimpleNamespace(low=numpy.full(size, low), high=numpy.full(size, high))


class Line:
    def __init__(self, name, render_mode=None, max_episode_steps=12, has_gl=True, farewell=None):
        self.name, self.render_mode, self.limit = name, render_mode, max_episode_steps
        self.has_gl, self.farewell = has_gl, farewell
        self.observation_space = _box(-numpy.inf, numpy.inf, 2)
        if "Vision" in name:
            eye = _box(numpy.uint8(0), numpy.uint8(255), (4, 6, 3))
            self.observation_space = SimpleNamespace(
                spaces={"sensors": self.observation_space, "vision": eye}
            )
        self.action_space = _box(-1.0, 1.0, 1)
        self.task = SimpleNamespace(hazard=SimpleNamespace(edge=numpy.float32(0.5)))
        self.random = numpy.random.RandomState()
        self.sensors = numpy.zeros(2)
        self.done = True

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.random = numpy.random.RandomState(seed)
        self.sensors[:] = (options or {}).get("start", self.random.uniform(-0.2, 0.2)), 0
        self.done = False
        return self._observe(), {}

    def step(self, action):
        assert not self.done, "reset first"
        self.sensors += (action[0] / 2, 1)
        place, steps = self.sensors
        terminated, truncated = place < -2, steps >= self.limit
        self.done = terminated or truncated
        return self._observe(), place, float(place > 0.5), terminated, truncated, {}

    def render(self):
        if not self.has_gl:
            raise OSError("no context")
        return self._picture()

    def close(self):
        if self.farewell:
            with open(self.farewell, "a") as file:
                file.write("closed")

    def _picture(self):
        """Upside down in memory, as MuJoCo's are."""
        rows = numpy.arange(4, dtype="uint8") + int(self.sensors[1])
        return numpy.tile(rows[:, None, None], (1, 6, 3))[::-1]

    def _observe(self):
        if "Vision" in self.name:
            return {"sensors": self.sensors, "vision": self._picture()}
        return self.sensors

    # What follows lets tests see into a child interpreter, and make it misbehave.

    def echo(self, value):
        return value

    def itself(self):
        return self

    def surroundings(self):
        return {"pid": os.getpid(), "path": sys.path, "modules": list(sys.modules)}

    def chatter(self):
        print("from Python")
        os.write(1, b"from C\n" + b"." * 100_000)
        return sys.stdin.read()

    def slip(self):
        raise Slip("on ice")

    def die(self, how):
        if how == "signal":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "after a fork" and os.fork() == 0:
            time.sleep(600)
        os._exit(3)

    def launch_game(self):
        self.game = subprocess.Popen(["sleep", "600"])
        return self.game.pid

    def interrupt(self, process):
        os.kill(process, signal.SIGINT)
        time.sleep(0.3)
        return numpy.ones(100_000)

    def hang(self):
        """Never returns, and lets no other thread of this interpreter run."""
        print("hanging", flush=True)
        sum(range(10**18))


def make(name, **options):
    return Line(name, **options)
