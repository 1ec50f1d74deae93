"""These tests need vLLM, and no GPU. `make test-vllm` installs it in an environment of its own."""

import importlib

import pytest
import torch

from wavescope.environment import version_of

H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture(autouse=True)
def _needs_vllm():
    if not version_of("vllm"):
        pytest.skip("vLLM is not installed; run `make test-vllm`")


@pytest.fixture
def moe(monkeypatch, tmp_path):
    """vLLM's `fused_moe` module, which takes this for an H100 and looks for files in `tmp_path`."""
    from wavescope.tuning.moe.adapter import sort_by_expert

    if not torch.cuda.is_available():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("VLLM_TUNED_CONFIG_FOLDER", str(tmp_path))
    module = importlib.import_module("vllm.model_executor.layers.fused_moe.fused_moe")
    capability = importlib.import_module("vllm.platforms.interface").DeviceCapability(9, 0)
    platform = type(module.current_platform)
    monkeypatch.setattr(platform, "get_device_name", classmethod(lambda *_, **__: H100))
    monkeypatch.setattr(platform, "get_device_capability", classmethod(lambda *_, **__: capability))
    monkeypatch.setattr(platform, "is_cuda", lambda _: True)
    monkeypatch.setattr(module.ops, "moe_align_block_size", sort_by_expert)
    for cached in (module.get_moe_configs, module.get_device_name_as_file_name):
        getattr(cached, "cache_clear", lambda: None)()
    return module
