"""What Gymnasium's renderers need in order to work with no display, and side by side."""

import atexit
import contextlib
import functools
import os
import weakref
from collections.abc import Iterator
from typing import Any

from tensorgrove.envs.libs._gl import choose_backend, has_display


def prepare_rendering(*, is_mujoco: bool) -> None:
    """Call it before the first frame, and before starting processes that will render."""
    if is_mujoco:
        choose_backend()
    elif not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


class _OwnContext:
    """A MuJoCo viewer that does not assume that it is the only one.

    Gymnasium's draws in, and frees its objects from, whichever OpenGL context was made last.
    """

    _is_freed = False

    def render(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.make_context_current()
        return super().render(*args, **kwargs)  # type: ignore[misc]

    def free(self: Any) -> None:
        if not self._is_freed:
            self._is_freed = True
            self.make_context_current()
            self.con.free()
            super().free()  # type: ignore[misc]
            del self.opengl_context


@functools.cache
def _with_own_context(viewer: type) -> type:
    return type(viewer.__name__, (_OwnContext, viewer), {})


@functools.cache
def _viewers() -> weakref.WeakSet[_OwnContext]:
    """These are freed at exit. Left to their finalizers, they would outlive OpenGL's modules."""
    viewers = weakref.WeakSet[_OwnContext]()

    @atexit.register
    def free() -> None:
        for viewer in [*viewers]:
            # Another user of EGL may have shut it down already.
            with contextlib.suppress(Exception):
                viewer.free()

    return viewers


def _renderers(env: Any) -> Iterator[Any]:
    """MuJoCo's or None, for an environment or each member of a vector that is in this process."""
    inner = getattr(env, "unwrapped", env)
    for member in getattr(inner, "envs", [inner]):
        yield getattr(getattr(member, "unwrapped", member), "mujoco_renderer", None)


def _start_viewer(renderer: Any) -> None:
    renderer.render("rgb_array")
    renderer.viewer.__class__ = _with_own_context(renderer.viewer.__class__)
    _viewers().add(renderer.viewer)


def start_rendering(env: Any) -> None:
    """Makes ready an environment, or the members of a vector that are in this process."""
    for renderer in _renderers(env):
        prepare_rendering(is_mujoco=renderer is not None)
        if renderer is not None and not isinstance(renderer.viewer, _OwnContext):
            _start_viewer(renderer)


def resume_rendering(env: Any) -> None:
    """Replaces the viewers that `close` has freed, with which MuJoCo's renderers would draw."""
    for renderer in filter(None, _renderers(env)):
        old, renderer.viewer = renderer.viewer, None
        renderer._viewers.clear()
        if isinstance(old, _OwnContext):
            _start_viewer(renderer)
            # A new camera would look at where the bodies are now.
            renderer.viewer.cam = old.cam  # type: ignore[attr-defined]
