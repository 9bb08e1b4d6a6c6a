from dataclasses import dataclass
from types import SimpleNamespace


class TiledCameraCfg(SimpleNamespace):
    @dataclass
    class OffsetCfg:
        pos: tuple = (0.0, 0.0, 0.0)
        rot: tuple = (0.0, 0.0, 0.0, 1.0)
        convention: str = "ros"
