"""The settings and the kernel that our method has both for one label and for tags."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from keepsight.backbones.blocks import TAPS
from keepsight.backbones.second_tower import ROWS
from keepsight.learning.inputs import Images
from keepsight.learning.method import Method
from keepsight.methods.parts.heads import unit_depths
from keepsight.methods.parts.ridge import MOST_ROWS

Shape = tuple[NonNegativeFloat, PositiveFloat]  # a depth's weight and sharpness


@dataclass(kw_only=True, eq=False)
class KernelMethod(Method):
    needs_text: ClassVar[bool] = False
    learns_in_any_order: ClassVar[bool] = True

    # gin/keepsight.gin says what each means.
    capacity: Annotated[int, Field(gt=0, le=MOST_ROWS)]
    inner_features: bool
    output_kernel: tuple[PositiveFloat, PositiveFloat]
    inner_kernels: Annotated[list[Shape], Field(min_length=TAPS, max_length=TAPS)]
    ridge: Annotated[float, Field(ge=1e-3, allow_inf_nan=False)]  # less would drown in float32's rounding of the kernel
    second_kernels: Annotated[list[Shape], Field(min_length=ROWS, max_length=ROWS)] = field(
        default_factory=lambda: [(0.5, 0.5)] * ROWS
    )
    levelling: Annotated[float, Field(ge=0, le=1)] = 0.0

    def depths(self, images: Images) -> list[Tensor]:
        return unit_depths(images, self.inner_features, self.backbone.info.second_width)

    def shapes(self, depths: int) -> list[Shape]:
        second = self.second_kernels if self.backbone.info.second_width else []
        taps = depths - 1 - len(second)  # a shallow tower has fewer
        return [self.output_kernel, *self.inner_kernels[TAPS - taps :], *second]

    def has_fixed_towers(self) -> bool:
        return True
