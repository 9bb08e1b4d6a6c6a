"""Pixels from a camera in a scene of IsaacLab."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.utils.dlpack import from_dlpack

from tensorgrove._base._optional import require
from tensorgrove.specs import Bounded, TensorSpec, Unbounded

_RENDERERS = {
    "newton_warp": ("isaaclab_newton", "NewtonWarpRendererCfg"),
    "ovrtx": ("isaaclab_ov", "OVRTXRendererCfg"),
}


def _load(package: str, module: str) -> Any:
    require(package, feature="A camera of IsaacLab", package='"tensorgrove[isaaclab]"')
    return require(f"{package}.{module}", feature="A camera of IsaacLab")


@dataclass(frozen=True)
class Camera:
    """One output of a sensor. A dtype or a number of channels that is None is left as it is."""

    sensor: Any
    data_type: str
    dtype: torch.dtype | None
    channels: int | None

    def read(self) -> torch.Tensor:
        outputs = self.sensor.data.output
        if self.data_type not in outputs:
            raise KeyError(f"the camera has no output {self.data_type!r}, only {list(outputs)}")
        # IsaacLab 3 hands out Warp's arrays, mostly behind a proxy.
        buffer = getattr(outputs[self.data_type], "torch", outputs[self.data_type])
        pixels = buffer if isinstance(buffer, torch.Tensor) else from_dlpack(buffer)
        pixels = pixels[..., : self.channels]
        if self.dtype == torch.uint8 and pixels.is_floating_point():
            pixels = (pixels * 255).clamp(0, 255)
        return pixels.to(self.dtype or pixels.dtype)

    def spec(self) -> TensorSpec:
        pixels = self.read()
        if pixels.dtype == torch.uint8:
            return Bounded(0, 255, pixels.shape, dtype=torch.uint8)
        return Unbounded(pixels.shape, dtype=pixels.dtype)


def add_tiled_camera_config(
    env_cfg: Any,
    *,
    # The picture
    height: int = 240,
    width: int = 320,
    data_type: str = "rgb",
    sensor_name: str = "tiled_camera",
    # Where the camera stands
    convention: Literal["opengl", "ros", "world"] = "world",
    pos: tuple[float, float, float] = (-7.0, 0.0, 3.0),
    rot: tuple[float, float, float, float] | None = None,
    # Its lens
    horizontal_aperture: float = 20.955,
    focal_length: float = 24.0,
    clipping_range: tuple[float, float] = (0.1, 100.0),
    focus_distance: float = 400.0,
    # What draws it, and how often
    renderer_cfg: object | None = None,
    renderer_backend: Literal["isaac_rtx", "newton_warp", "ovrtx"] | None = None,
    render_interval: int | None = None,
) -> Any:
    """Gives each row of a configuration's scene a pinhole camera, and returns the configuration.

    `rot` is a quaternion in the installed IsaacLab's order. By default it looks 12 degrees down.
    """
    if renderer_backend is not None and renderer_cfg is not None:
        raise ValueError("give renderer_backend or renderer_cfg, not both")
    if renderer_backend not in (None, "isaac_rtx", *_RENDERERS):
        raise ValueError(
            f"renderer_backend is one of {['isaac_rtx', *_RENDERERS]}, got {renderer_backend!r}"
        )
    camera = _load("isaaclab", "sensors").TiledCameraCfg
    if renderer_backend in _RENDERERS:
        package, name = _RENDERERS[renderer_backend]
        renderer_cfg = getattr(_load(package, "renderers"), name)()
    if rot is None:
        # The real part came first until IsaacLab 3, as its identity shows.
        is_real_first = camera.OffsetCfg().rot[0] == 1
        rot = (0.9945, 0.0, 0.1045, 0.0) if is_real_first else (0.0, 0.1045, 0.0, 0.9945)
    lens = _load("isaaclab", "sim").PinholeCameraCfg(
        focal_length=focal_length,
        focus_distance=focus_distance,
        horizontal_aperture=horizontal_aperture,
        clipping_range=clipping_range,
    )
    sensor = camera(
        prim_path="{ENV_REGEX_NS}/Camera",
        offset=camera.OffsetCfg(pos=pos, rot=rot, convention=convention),
        spawn=lens,
        data_types=[data_type],
        width=width,
        height=height,
        **({} if renderer_cfg is None else {"renderer_cfg": renderer_cfg}),
    )
    setattr(env_cfg.scene, sensor_name, sensor)
    if render_interval is not None:
        env_cfg.sim.render_interval = render_interval
    return env_cfg
