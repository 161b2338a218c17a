"""The stand-in for a card catches what a card would refuse, in torch's calls and in real methods."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

import tiny
from cards import on_a_card
from keepsight.artifacts.features import Features
from keepsight.backbones.backbone import Backbone
from keepsight.backbones.generative.captioner import Captioner
from keepsight.distributed.device import strict
from keepsight.methods.generation.encoder import make_tunable
from keepsight.testing import check_method
from keepsight.testing.second_device import DeviceError, second_device
from workspace import Workspace

REFUSED = {
    "sum": lambda card, cpu: card + cpu,
    "view": lambda card, cpu: card.T[0] * cpu[0],
    "new": lambda card, cpu: card @ torch.eye(2),
    "join": lambda card, cpu: torch.stack([card.sum(), cpu.sum()]),
    "total": lambda card, cpu: cpu.sum().add_(card.sum()),
    "layer": lambda card, cpu: torch.nn.Linear(2, 2)(card),
    "positions": lambda card, cpu: cpu[card.argmax(1)],
    "filling": lambda card, cpu: card.__setitem__([0, 1], cpu),
    "numpy": lambda card, cpu: np.asarray(card),
    "generator": lambda card, cpu: torch.rand(2, device=card.device, generator=torch.Generator()),
    "integers": lambda card, cpu: card.long() @ card.long(),
    "bicubic": lambda card, cpu: interpolate(card[None, None].requires_grad_(), 3, mode="bicubic"),
    "gradient": lambda card, cpu: card.requires_grad_().sum().backward() or card.grad + cpu,
    "hook": lambda card, cpu: card.requires_grad_().register_hook(lambda found: found * cpu) and card.sum().backward(),
}
ALLOWED = {
    "moved": lambda card, cpu: (card + cpu.to(card.device)).cpu() + cpu,
    "number": lambda card, cpu: card * cpu.sum(),
    "positions": lambda card, cpu: card[cpu.argmax(1)] + card.new_ones(2),
    "layer": lambda card, cpu: torch.nn.Linear(2, 2).to(card.device)(card),
    "copy": lambda card, cpu: cpu.copy_(card).numpy(),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_card_refuses_is_refused(name):
    REFUSED[name](torch.ones(2, 2), torch.ones(2, 2))
    with second_device(), strict(), pytest.raises(DeviceError):
        REFUSED[name](torch.ones(2, 2, device="cuda"), torch.ones(2, 2))


@pytest.mark.parametrize("name", ALLOWED)
def test_what_a_card_allows_gives_the_cpus_numbers(name):
    torch.manual_seed(0)
    expected = ALLOWED[name](torch.eye(2), torch.ones(2, 2)).tolist()
    torch.manual_seed(0)
    with second_device():
        assert ALLOWED[name](torch.eye(2).cuda(), torch.ones(2, 2)).tolist() == expected


def test_the_threads_that_prepare_batches_are_held_to_it_too():
    with second_device(), ThreadPoolExecutor(1) as thread, pytest.raises(DeviceError):
        thread.submit(torch.ones(2).cuda().add, torch.ones(2)).result()


PLANTED = """
from dataclasses import dataclass
import gin, torch
from keepsight.methods.zero_shot import ZeroShot

@gin.configurable
@dataclass(kw_only=True, eq=False)
class Planted(ZeroShot):
    def score(self, images, classes):
        return super().score(images, classes) + torch.zeros(len(classes))
"""


def test_the_contract_finds_a_planted_mix_up_in_a_users_method(project):
    tiny.write(project.root, {"src/planted.py": PLANTED, "gin/planted.gin": "import planted\nMETHOD = @Planted\n"})
    with pytest.raises(AssertionError, match=r"`add` got \[12, 4\] on the GPU and \[4\] on the CPU"):
        check_method("planted", second_device=True)


def test_the_frozen_pass_runs_on_a_card_and_not_with_a_planted_mix_up(encoded, clip, tmp_path, monkeypatch):
    with on_a_card():
        found = Workspace.create(tmp_path / "w", clip, upstream={})
    ours, expected = (Features.load(one.layout.features("animals")).images for one in (found, encoded))
    np.testing.assert_allclose(ours, expected, atol=2e-3)
    monkeypatch.setattr(Backbone, "normalised", lambda self, pixels: pixels / 255)
    shutil.rmtree(found.layout.feature_store)
    found.call("features")
    shutil.rmtree(found.layout.feature_store)
    with second_device(), pytest.raises(DeviceError, match="conv2d"):
        found.call("features")


def test_blip2s_position_embedding_trains_at_another_size_with_deterministic_kernels(captioners):
    pixels = torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

    def gradient(tunable):
        captioner = Captioner(captioners["blip2"], image_size=48)
        if tunable:
            make_tunable(captioner.parts.encoder)
        positions = captioner.parts.encoder.embeddings.position_embedding.requires_grad_()
        captioner.encode_pixels(pixels)[..., 0].sum().backward()
        return positions.grad.cpu()

    expected = gradient(tunable=False)
    with second_device(), strict():
        torch.testing.assert_close(gradient(tunable=True), expected)
        with pytest.raises(DeviceError, match="no deterministic kernel"):
            gradient(tunable=False)
