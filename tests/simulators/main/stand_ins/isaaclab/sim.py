from types import SimpleNamespace


class PinholeCameraCfg(SimpleNamespace):
    pass
