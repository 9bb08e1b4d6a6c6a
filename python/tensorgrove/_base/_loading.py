"""What must hold before the extension module is loaded."""

import torch

_REBUILD = (
    "pip install --force-reinstall --no-deps --no-build-isolation <tensorgrove's source folder>"
)


def check_torch_version() -> None:
    """Raises a plain ImportError where a mismatch would show as an undefined symbol."""
    try:
        from tensorgrove._built_with import TORCH
    except ImportError:
        raise ImportError(f"tensorgrove's extension is not built. Run: {_REBUILD}") from None
    # The part after "+" names the accelerator, which makes no difference to what we link.
    if str(torch.__version__).partition("+")[0] != TORCH.partition("+")[0]:
        raise ImportError(
            f"tensorgrove was built for torch {TORCH}, but torch {torch.__version__} is installed. "
            f"Install that torch, or rebuild with: {_REBUILD}"
        )
