"""Selects the training device, and makes training on it deterministic."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from tagcast.errors import TagcastError
from tagcast.models.amen.settings import AmenSettings


def select_device(name: str) -> torch.device:
    """Resolve `name`, the value of `amen.device`: "auto", "cpu", "cuda" or "cuda:N"."""
    device = torch.device(name.replace("auto", "cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise TagcastError(f"amen.device is {name}, but torch finds no such GPU: use auto or cpu")
    return device


def supports_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


@contextmanager
def enable_determinism(settings: AmenSettings) -> Iterator[None]:
    """Seed torch with `settings.seed` and select deterministic kernels; restore both on exit."""
    is_gpu = select_device(settings.device).type == "cuda"
    with (
        torch.random.fork_rng(devices=range(torch.cuda.device_count()) if is_gpu else []),
        _use_deterministic_kernels() if is_gpu else nullcontext(),
    ):
        torch.manual_seed(settings.seed)
        yield


@contextmanager
def _use_deterministic_kernels() -> Iterator[None]:
    """Replace the default CUDA kernels, which accumulate gradients in arbitrary order."""
    was_enabled = torch.are_deterministic_algorithms_enabled()
    was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            # This kernel adds atomically, but an n-gram is in one bag, so each sum has one term.
            warnings.filterwarnings("ignore", "embedding_bag_backward_cuda_max")
            yield
    finally:
        torch.use_deterministic_algorithms(was_enabled, warn_only=was_warn_only)
