"""Choosing a device, and being told when the card is absent or full."""

import os
import subprocess
import sys

import pytest
import torch

from distgen import DistgenError, Runtime
from distgen.ops.card import DEVICE, INTERPRETED
from distgen.runtime.clusters.base import Worker
from distgen.runtime.clusters.on_ray import share_cards
from tests.studies import refused, study


def test_cuda_without_a_card_is_refused_and_nothing_is_written(tmp_path):
    prefix = study(43, 200).write(tmp_path / "g")
    command = [sys.executable, "-m", "distgen", "kernel", prefix, "--device", "cuda", "--out", tmp_path / "k"]
    hidden = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=hidden, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: --device cuda needs an NVIDIA GPU")
    assert not list(tmp_path.glob("k*"))


def test_an_unknown_device_is_refused(tmp_path):
    assert "--device" in refused("kernel", tmp_path / "g", "--device", "gpu", "--out", tmp_path / "k")


@pytest.mark.parametrize(
    ("device", "card", "seconds", "expected"),
    [
        ("auto", True, 1e4, "cuda"),
        ("auto", True, 1, "cpu"),
        ("auto", False, 1e4, "cpu"),
        ("cpu", True, 1e4, "cpu"),
    ],
)
def test_auto_takes_a_card_for_large_work_alone(monkeypatch, device, card, seconds, expected):
    monkeypatch.setattr("distgen.runtime.context.has_card", lambda: card)
    assert Runtime(device=device, threads=4).device_for(seconds) == expected


def test_a_full_card_gives_one_clear_message():
    with (
        pytest.raises(
            DistgenError, match=r"^The GPU has too little memory: CUDA out of memory\. Tried.*--device cpu\.$"
        ),
        Runtime().stage("training"),
    ):
        if INTERPRETED:
            raise torch.OutOfMemoryError(
                "CUDA out of memory. Tried to allocate 4.00 TiB. GPU 0 has a total\nmore"
            )
        torch.empty(1 << 40, device=DEVICE)


def test_each_gpu_of_a_ray_cluster_is_one_worker():
    nodes = [
        {"CPU": 2, "memory": 8e9},
        {"CPU": 32, "GPU": 4, "memory": 200e9},
        {"CPU": 12, "GPU": 1, "memory": 60e9},
    ]
    assert share_cards(nodes, workers=None, threads=None, memory=None) == [Worker(8, int(50e9), True)] * 5
    with pytest.raises(DistgenError, match="has 5 GPUs, and the job needs 6"):
        share_cards(nodes, workers=6, threads=None, memory=None)
    with pytest.raises(DistgenError, match="has 0 GPUs"):
        share_cards(nodes[:1], workers=None, threads=None, memory=None)
