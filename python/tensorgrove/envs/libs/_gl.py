"""OpenGL for MuJoCo's pixels, with or without a display."""

import contextlib
import ctypes.util
import importlib
import os
import sys

# MuJoCo's backends that need no display, best first, each with its library.
_HEADLESS = {"osmesa": "OSMesa", "egl": "EGL"}
_OFF = ("disable", "disabled", "off", "false", "0")
_REMEDY = "On Debian or Ubuntu: apt-get install libosmesa6, and leave MUJOCO_GL unset."


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def _is_installed(backend: str) -> bool:
    return ctypes.util.find_library(_HEADLESS[backend]) is not None


def load_triton_first() -> None:
    """Call it before anything may load Mesa.

    Both bring their own LLVM, and importing Triton second crashes the process. Torch imports it
    whenever an optimizer is made.
    """
    with contextlib.suppress(ImportError):
        importlib.import_module("triton")


def choose_backend(user: str = "from_pixels") -> str | None:
    """Sets MUJOCO_GL if it is unset and there is no display, and returns its value.

    Raises a RuntimeError if nothing could be rendered, which says that `user` needs it.
    """
    backend = os.environ.get("MUJOCO_GL", "").strip().lower()
    if backend in _OFF:
        raise RuntimeError(f"{user} needs OpenGL, which MUJOCO_GL={backend} turns off")
    if backend in _HEADLESS and not _is_installed(backend):
        raise RuntimeError(
            f"{user} needs lib{_HEADLESS[backend]} for MUJOCO_GL={backend}, and it is not "
            f"installed. {_REMEDY}"
        )
    if backend in ("glfw", "glx") and not has_display():
        raise RuntimeError(f"{user} needs a display for MUJOCO_GL={backend}. {_REMEDY}")
    if not backend and not has_display():
        # PyOpenGL serves one platform for the life of a process.
        platform = os.environ.get("PYOPENGL_PLATFORM", "").lower()
        candidates = [platform] if platform in _HEADLESS else _HEADLESS
        backend = next(filter(_is_installed, candidates), "")
        if not backend:
            libraries = " or ".join(f"lib{_HEADLESS[name]}" for name in candidates)
            raise RuntimeError(
                f"{user} needs OpenGL, and there is no display and no {libraries}. {_REMEDY}"
            )
        os.environ["MUJOCO_GL"] = backend
    load_triton_first()
    return backend or None
