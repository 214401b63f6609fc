"""The parts that LTG adds to a ViT. B batch, A attention maps, C classes, D width, H and W the patch grid."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

CSM_WIDTH, DECODER_WIDTH, PROJECTION_WIDTH = 128, 512, 1024


def _block(inputs: int, outputs: int) -> nn.Sequential:
    """The norm is over one image, since the published batches are too small for BatchNorm."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(1, outputs), nn.LeakyReLU())


class ClassStimulus(nn.Module):
    """CSM: a map for each class, from the class token's attention in every block and head (Eqs. 5 to 7)."""

    def __init__(self, maps: int, classes: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.MaxPool2d(2, ceil_mode=True), _block(maps, CSM_WIDTH), _block(CSM_WIDTH, CSM_WIDTH)
        )
        self.decoder = nn.Sequential(_block(CSM_WIDTH + maps, CSM_WIDTH), _block(CSM_WIDTH, classes))
        self.classifier = nn.Conv2d(classes, classes, 1)

    def forward(self, attention_BAHW: Tensor) -> Tensor:
        grid = attention_BAHW.shape[2:]
        attention_BAHW = attention_BAHW * grid.numel()  # Near 1 at any image size.
        encoded = functional.interpolate(self.encoder(attention_BAHW), grid, mode="bilinear")
        return self.classifier(self.decoder(torch.cat([encoded, attention_BAHW], dim=1)))


def fuse(cam_BCHW: Tensor, stimulus_BCHW: Tensor | None, attention_BAHW: Tensor) -> Tensor:
    """FFCAM (Eqs. 9 and 10), on raw logits."""
    return (cam_BCHW if stimulus_BCHW is None else cam_BCHW + stimulus_BCHW) * attention_BAHW.mean(dim=1, keepdim=True)


def fuse_squared(cam_BCHW: Tensor, stimulus_BCHW: Tensor | None, attention_BAHW: Tensor) -> Tensor:
    """Its root rises as a plain CAM does, so ToCo's thresholds suit it.

    CSM's level is mostly its class's prior, and says nothing of where.
    """
    if stimulus_BCHW is not None:
        cam_BCHW = cam_BCHW + stimulus_BCHW - stimulus_BCHW.mean(dim=(2, 3), keepdim=True)
    return fuse(cam_BCHW.relu().square(), None, attention_BAHW)


def classifier(width: int, classes: int, bias: bool = False) -> nn.Conv2d:
    """It starts at zero: training on pooled features is slow to take random weights' noise out of the CAM."""
    layer = nn.Conv2d(width, classes, 1, bias=bias)
    for values in layer.parameters():
        nn.init.zeros_(values)
    return layer


def decoder(width: int, classes: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(width, DECODER_WIDTH, 3, padding=5, dilation=5, bias=False),
        nn.ReLU(),
        nn.Conv2d(DECODER_WIDTH, DECODER_WIDTH, 3, padding=5, dilation=5, bias=False),
        nn.ReLU(),
        nn.Conv2d(DECODER_WIDTH, classes + 1, 1, bias=False),
    )


class Projections(nn.Module):
    """LTG's two heads. The global one takes no gradient, and follows the local one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Linear(width, PROJECTION_WIDTH)
        self.whole = copy.deepcopy(self.local).requires_grad_(False)

    def forward(self, global_BD: Tensor, local_BLD: Tensor) -> tuple[Tensor, Tensor]:
        whole, local = self.whole(global_BD.detach()), self.local(local_BLD)
        return functional.normalize(whole.float(), dim=-1), functional.normalize(local.float(), dim=-1)

    @torch.no_grad()
    def follow(self, momentum: float) -> None:
        """Eq. 2."""
        for slow, quick in zip(self.whole.parameters(), self.local.parameters(), strict=True):
            slow.lerp_(quick, 1 - momentum)
