"""The choices made for GPUs, with torch's answers about the hardware mocked."""

import pytest
import torch

from pancreaseg import InputError, devices
from pancreaseg.networks.unet import UNet
from pancreaseg.plan import NetworkPlan

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider passing..."


@pytest.fixture
def cards(monkeypatch):
    """Two CUDA cards. Put a message in the list to make every kernel on them fail with it."""
    failure, ones = [], torch.ones

    def kernel(size, device):
        if failure and device.type == "cuda":
            raise RuntimeError(*failure)
        return ones(size)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", kernel)
    devices._or_cpu.cache_clear()
    yield failure
    devices._or_cpu.cache_clear()


def test_a_card_that_torch_has_no_code_for_gives_way_to_the_cpu(cards, capsys):
    cards.append(NO_KERNEL)
    assert devices.choose_device() == devices.choose_device() == torch.device("cpu")
    (said,) = capsys.readouterr().err.splitlines()
    assert "using the CPU" in said and "no kernel image" in said
    with pytest.raises(InputError, match="no kernel image"):
        devices.choose_device("cuda")


def test_each_rank_takes_its_own_card(cards, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert devices.choose_device() == devices.choose_device("cuda") == torch.device("cuda:1")
    assert devices.choose_device("cuda:0") == torch.device("cuda:0")
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(InputError, match="nproc_per_node"):
        devices.choose_device()


def test_one_thread_computes_on_mps():
    assert [devices.thread_limit(torch.device(name), 4) for name in ("mps", "cuda", "cpu")] == [1, 4, 4]


@pytest.mark.parametrize("device", ["mps", "cpu"])
def test_batch_norm_trains_in_channels_last_except_on_mps(device, monkeypatch):
    network, seen = UNet(3, 1, NetworkPlan(widths=(8, 16), patch=(32, 32), batch=2, steps=1, empty_share=0)), set()
    monkeypatch.setattr(network, "to", lambda _, **options: network)
    for layer in devices.placed_for_training(network, torch.device(device)).modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_hook(lambda _, inputs, output: seen.add(inputs[0].is_contiguous()))
    network(torch.rand(2, 3, 32, 32))
    assert seen == {device == "mps"}
