"""Random changes to training images, and the crop that MoE-Adapters' protocol gives to test images."""

from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import tiny
from keepsight.backbones.backbone import Backbone
from keepsight.commands.project.presets import preset_values
from keepsight.learning.augmentation import augmented, slightly_cropped


def test_arcl_augments_a_cifar_image_at_its_own_size_with_the_cifar_policy(encoded, tmp_path):
    bindings = [*preset_values(encoded.layout, "arcl-cifar100")["bindings"], "epochs = 1", "refine = False"]
    with mock.patch.object(v2.AutoAugment, "forward", autospec=True, side_effect=lambda _, image: image) as policy:
        encoded.copy(tmp_path / "w", method="arcl", bindings=bindings).plan().train(1)
    seen = {(call.args[0].policy, call.args[0].interpolation, call.args[1].shape) for call in policy.call_args_list}
    assert seen == {(v2.AutoAugmentPolicy.CIFAR10, v2.InterpolationMode.BILINEAR, (3, 16, 16))}


def test_a_slight_crop_keeps_the_sides_that_a_centre_crop_cuts_away(clip):
    wide = np.zeros((60, 80, 3), np.uint8)
    wide[:, :8] = wide[:, -8:] = 255
    torch.manual_seed(0)
    cropped, centred = (
        augmented(Backbone(clip), [Image.fromarray(wide)] * 8, [step]) for step in ("slight_crop", "flip")
    )
    assert cropped.shape == centred.shape == (8, 3, tiny.SIZE, tiny.SIZE)
    assert (cropped.flatten(1).amax(1) > 128).all()
    assert not centred.any()


def test_a_test_images_crop_depends_on_that_image_alone(encoded, tmp_path):
    images, backbone = encoded.copy(tmp_path / "w").plan().scored(3)[0][0].images, encoded.backbone()
    state = torch.get_rng_state()
    together = backbone.pixels(slightly_cropped(images, tiny.SIZE).blobs)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    assert torch.equal(
        backbone.pixels(slightly_cropped(images[torch.tensor([5, 2])], tiny.SIZE).blobs), together[[5, 2]]
    )
    assert not torch.equal(together, backbone.pixels(images.blobs))


@pytest.mark.parametrize(("crops", "expected"), [(True, 8), (False, 0)])
def test_only_the_learned_classes_test_images_are_cropped(encoded, tmp_path, crops, expected):
    workspace = encoded.copy(tmp_path / "w", bindings=[f"crop_test_images = {crops}"]).plan().train(1)
    with mock.patch.object(v2.RandomResizedCrop, "forward", autospec=True, side_effect=lambda _, image: image) as crop:
        workspace.call("evaluate", only=1)
    assert crop.call_count == expected
