"""The hpq-edge library: settings, images, bundles and codes. Only `learn` and `evaluation` need torch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpq_edge.encoder import Encoder, Encoding

__all__ = ["Encoder", "Encoding"]


def __getattr__(name: str) -> Any:
    """On first use, so that a command's --help imports no NumPy."""
    if name not in __all__:
        raise AttributeError(name)
    from hpq_edge import encoder

    return getattr(encoder, name)
