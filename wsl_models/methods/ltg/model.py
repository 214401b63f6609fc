"""The network, its CAMs and its training step. B batch, C classes, D width, A attention maps, K is 1 + C, T tags."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wsl_models.backbone import BackboneInfo, normalised
from wsl_models.backbone.attention import class_attention, outputs_of
from wsl_models.backbone.kernels import at_precision
from wsl_models.config import in_whole_patches
from wsl_models.inference.prediction import Prediction
from wsl_models.inference.refine import resize
from wsl_models.methods.ltg import labels, losses, modules
from wsl_models.methods.ltg.config import LtgConfig
from wsl_models.runtime.devices import Precision
from wsl_models.training.batches import Batch
from wsl_models.training.model import TrainableModel
from wsl_models.training.tagged import Tagged

DECAY_POWER = 0.9
CONTEXT_GAIN = 0.1
"""Of the decoder's convolutions, beside its linear layer. At the heads' full rate, they learn mostly noise."""


class Encoded(NamedTuple):
    class_token_BD: Tensor
    patches_BDHW: Tensor
    early_BDHW: Tensor
    """The patches two blocks before the last."""
    attention_BAHW: Tensor | None
    stimulus_BCHW: Tensor | None


class Ltg(TrainableModel):
    def __init__(self, config: LtgConfig, vit: Any, info: BackboneInfo, classes: int, precision: Precision) -> None:
        super().__init__()
        self.config, self.info, self.precision, self.micro_batch = config, info, precision, config.micro_batch
        vit.reset_classifier(0)
        vit.pos_embed.requires_grad_(False)
        self.vit = vit
        maps = sum(block.attn.num_heads for block in vit.blocks)
        self.classifier = modules.classifier(info.width, classes)
        self.decoder = modules.decoder(info.width, classes)
        self.linear = modules.classifier(info.width, classes + 1, bias=True) if config.linear_decoder else None
        if self.linear:
            torch.nn.init.zeros_(self.decoder[-1].get_parameter("weight"))
        self.auxiliary = modules.classifier(info.width, classes) if config.auxiliary else None
        self.stimulus = modules.ClassStimulus(maps, classes) if config.csm else None
        self.projections = modules.Projections(info.width) if config.ltg else None

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        trained = {name: weights for name, weights in self.named_parameters() if weights.requires_grad}
        heads = [trained.pop(name) for name in list(trained) if not name.startswith("vit.")]
        rates = (learning_rate, learning_rate * self.config.head_rate_factor)
        return [{"params": list(trained.values()), "lr": rates[0]}, {"params": heads, "lr": rates[1]}]

    def rate_factor(self, step: int, steps: int) -> float:
        warmup = self.config.warmup_steps
        return (step + 1) / warmup if step < warmup else float((1 - step / steps) ** DECAY_POWER)

    def after_step(self, step: int) -> None:
        if self.projections:
            self.projections.follow(self.config.ema_momentum)

    def encode(self, images_B3HW: Tensor, for_cams: bool = True) -> Encoded:
        return at_precision(lambda: self._encode(images_B3HW, for_cams), images_B3HW.device, self.precision)

    def _encode(self, images_B3HW: Tensor, for_cams: bool) -> Encoded:
        vit, config = self.vit, self.config
        grid = [side // self.info.patch for side in images_B3HW.shape[2:]]
        watched = vit.blocks if for_cams and (config.csm or config.ffcam) else []
        with class_attention(watched, vit.num_prefix_tokens) as rows, outputs_of(vit.blocks[-3:][0]) as early:
            tokens = vit.forward_features(images_B3HW)
            attention = torch.cat(rows, dim=1).unflatten(2, grid) if rows else None
            stimulus = self.stimulus(attention).float() if self.stimulus and rows else None
        last, earlier = (t[:, vit.num_prefix_tokens :].mT.unflatten(2, grid).float() for t in (tokens, early[0]))
        return Encoded(tokens[:, 0].float(), last, earlier, attention, stimulus)

    def decode(self, patches_BDHW: Tensor) -> Tensor:
        logits_BKHW = at_precision(lambda: self.decoder(patches_BDHW), patches_BDHW.device, self.precision).float()
        return self.linear(patches_BDHW) + CONTEXT_GAIN * logits_BKHW if self.linear else logits_BKHW

    def _raw_cams(self, encoded: Encoded) -> Tensor:
        """The CAM's classes, then the auxiliary CAM's."""
        config, cam = self.config, self.classifier(encoded.patches_BDHW)
        early = self.auxiliary(encoded.early_BDHW) if self.auxiliary else None
        if early is not None and config.auxiliary_cam:
            cam = cam + early
        if config.ffcam and encoded.attention_BAHW is not None:
            fuse = modules.fuse_squared if config.ffcam_root else modules.fuse
            cam = fuse(cam, encoded.stimulus_BCHW, encoded.attention_BAHW) * cam.shape[2:].numel()
        return cam if early is None else torch.cat([cam, early], dim=1)

    def _scaled(self, images_B3HW: Tensor, scale: float) -> Tensor:
        size = tuple(in_whole_patches(side * scale, self.info.patch) for side in images_B3HW.shape[2:])
        return images_B3HW if size == images_B3HW.shape[2:] else resize(images_B3HW, size)

    @torch.no_grad()
    def cams(self, images_B3HW: Tensor, valid_BHW: Tensor, known: Encoded | None = None) -> tuple[Tensor, Tensor]:
        """The CAM and the auxiliary CAM (or the CAM again), at the size of `valid`. `known` encodes the images."""
        total = images_B3HW.new_zeros(())
        for scale in self.config.cam_scales:
            scaled = self._scaled(images_B3HW, scale)
            cams = self._raw_cams(known if known and scale == 1 else self.encode(scaled))
            if self.config.flips:
                cams = cams.maximum(self._raw_cams(self.encode(scaled.flip(3))).flip(3))
            total = total + resize(cams, valid_BHW.shape[1:]).relu()
        own, *early = labels.normalise_cams(total, valid_BHW).split(self.classifier.out_channels, dim=1)
        own = own.sqrt() if self.config.ffcam and self.config.ffcam_root else own
        return own, early[0] if early else own

    def predict(self, inputs: Tensor, tags_BC: Tensor | None = None) -> Prediction:
        """The decoder's probabilities, from its logits' mean over scales and flips. With tags, the CAMs."""
        config, images_B3HW = self.config, normalised(inputs, self.info)
        if tags_BC is None:
            views = [(scale, flip) for scale in config.test_scales for flip in ([], [3])[: 1 + config.flips]]
            each = [self.encode(self._scaled(images_B3HW, scale).flip(flip), for_cams=False) for scale, flip in views]
            encoded, total = each[0], images_B3HW.new_zeros(())
            for one, (_, flip) in zip(each, views, strict=True):
                total = total + resize(self.decode(one.patches_BDHW).flip(flip), images_B3HW.shape[2:])
            maps_BKHW = (total / len(views)).softmax(dim=1)
        else:
            encoded = self.encode(self._scaled(images_B3HW, 1))
            cams_BCHW = self.cams(images_B3HW, torch.ones_like(inputs[:, ::2, ::2, 0], dtype=torch.bool), encoded)[0]
            maps_BKHW = functional.pad(cams_BCHW, (0, 0, 0, 0, 1, 0), value=config.cam_threshold)
        logits_BC = self.classifier(encoded.patches_BDHW.amax(dim=(2, 3), keepdim=True)).flatten(1)
        patches_BHWD = encoded.patches_BDHW.permute(0, 2, 3, 1)
        features_BHWD = patches_BHWD - patches_BHWD.mean(dim=(1, 2), keepdim=True)
        return Prediction(maps_BKHW, logits_BC.sigmoid(), logits_BC, encoded.class_token_BD, features_BHWD)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        config, valid_BHW = self.config, batch.inputs[..., 3] > 0
        images_B3HW = normalised(batch.inputs[..., :3], self.info) * valid_BHW[:, None]
        encoded = self.encode(images_B3HW)
        parts = self._tag_losses(encoded, batch.tags_BC, valid_BHW)
        contrasting = batch.step >= config.contrast_start and (config.ltg or config.patch_contrast)
        segmenting = batch.step >= config.segmentation_start
        if contrasting or segmenting:
            half_BHW = valid_BHW[:, ::2, ::2]
            cams, early = (c * batch.tags_BC[..., None, None] for c in self.cams(images_B3HW, half_BHW, encoded))
            if contrasting:
                parts |= self._contrast_losses(batch, images_B3HW, encoded, early, valid_BHW)
            if segmenting:
                teacher = early if batch.step < config.auxiliary_labels_until else cams
                parts["segmentation"] = self._segmentation_loss(batch, images_B3HW, encoded, teacher, valid_BHW)

        # DDP waits for a gradient of every parameter, so those whose loss has not started get one of zero.
        late = [("segmentation", self.decoder), ("segmentation", self.linear), ("ltg", self.projections)]
        waiting = [part for name, part in late if part and name not in parts]
        idle = [0 * weights.sum() for part in waiting for weights in part.parameters()]
        total = torch.stack([*(losses.WEIGHTS[name] * loss for name, loss in parts.items()), *idle]).sum()
        return {"loss": total} | {f"loss_{name}": loss for name, loss in parts.items()}

    def _valid_patches(self, valid_BHW: Tensor) -> Tensor:
        return functional.max_pool2d(valid_BHW.float(), self.info.patch) > 0

    def _tag_losses(self, encoded: Encoded, tags_BC: Tensor, valid_BHW: Tensor) -> dict[str, Tensor]:
        valid = self._valid_patches(valid_BHW)[:, None]

        def pooled(patches_BDHW: Tensor) -> Tensor:
            return patches_BDHW.masked_fill(~valid, -torch.inf).amax(dim=(2, 3), keepdim=True)

        logits = {"class": self.classifier(pooled(encoded.patches_BDHW))}
        if self.auxiliary:
            logits["auxiliary"] = self.auxiliary(pooled(encoded.early_BDHW))
        if encoded.stimulus_BCHW is not None:
            logits["csm"] = (encoded.stimulus_BCHW * valid).sum(dim=(2, 3)) / valid.sum(dim=(2, 3))
        return {name: functional.multilabel_soft_margin_loss(z.flatten(1), tags_BC) for name, z in logits.items()}

    def _segmentation_loss(
        self, batch: Batch, images_B3HW: Tensor, encoded: Encoded, cams_BCHW: Tensor, valid_BHW: Tensor
    ) -> Tensor:
        labels_BT = Tagged.of(batch.tags_BC, max(batch.tag_counts)).labels_BT
        tagged = [labels_T[:count] for labels_T, count in zip(labels_BT, batch.tag_counts, strict=True)]
        each = zip(images_B3HW, cams_BCHW, tagged, strict=True)
        pseudo = [labels.refined_labels(*one, self.config.low_threshold, self.config.high_threshold) for one in each]
        logits_BKHW = resize(self.decode(encoded.patches_BDHW), valid_BHW.shape[1:])
        return losses.segmentation_loss(logits_BKHW, torch.stack(pseudo).masked_fill(~valid_BHW, losses.UNKNOWN))

    def _contrast_losses(
        self, batch: Batch, images_B3HW: Tensor, encoded: Encoded, cams_BCHW: Tensor, valid_BHW: Tensor
    ) -> dict[str, Tensor]:
        config, parts = self.config, {}
        bounds = config.low_threshold, config.high_threshold
        if config.patch_contrast:
            coarse = labels.banded_labels(
                resize(cams_BCHW, encoded.patches_BDHW.shape[2:]), self._valid_patches(valid_BHW), *bounds
            )
            parts["patch_contrast"] = losses.patch_contrast_loss(encoded.patches_BDHW.flatten(2).mT, coarse.flatten(1))
        if self.projections:
            half_BHW = valid_BHW[:, ::2, ::2]
            banded, noise = labels.banded_labels(cams_BCHW, half_BHW, *bounds), batch.noise(half_BHW[0].numel())
            crops, positive = labels.local_crops(
                images_B3HW, banded, half_BHW, noise, config.local_crops, config.local_crop
            )
            local_BLD = self.encode(crops.flatten(0, 1), for_cams=False).class_token_BD.unflatten(0, positive.shape)
            whole_BD, local_BLD = self.projections(encoded.class_token_BD, local_BLD)
            parts["ltg"] = losses.ltg_loss(whole_BD, local_BLD, positive, config.temperature)
        return parts
