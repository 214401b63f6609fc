"""TriLite as research code usually has it: fp32, eager, the backbone in every epoch, a contour search a threshold.

It is a baseline for timing, and an independent check of the box scores. It shares only the reader with wslab.
"""

import io
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from data_prep.reader import Split
from wsl_models import backbone


class Photos(Dataset[tuple[Tensor, int]]):
    def __init__(self, split: Split, count: int, steps: list[Any], info: backbone.BackboneInfo) -> None:
        self.split, self.count = split, count
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(info.mean, info.std)])

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        image = Image.open(io.BytesIO(self.split.image(row))).convert("RGB")
        return self.transform(image), int(self.split.tags(np.array([row]))[0, 0])


class Model(nn.Module):
    def __init__(self, info: backbone.BackboneInfo, classes: int) -> None:
        super().__init__()
        self.backbone = backbone.load(info).requires_grad_(False)
        self.head = nn.Sequential(nn.Conv2d(info.width, 3, 3, padding=1, bias=False), nn.BatchNorm2d(3), nn.Softmax(1))
        self.region_linear = nn.Sequential(nn.Dropout(0.5), nn.Linear(info.width, classes))
        self.classifier = nn.Sequential(nn.Dropout(0.5), nn.Linear(info.width, classes))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.no_grad():
            tokens = self.backbone.forward_features(images)
        patches = tokens[:, self.backbone.num_prefix_tokens :]
        side = round(patches.shape[1] ** 0.5)
        maps = self.head(patches.transpose(1, 2).unflatten(2, (side, side)))
        weights = maps[:, :2].flatten(2)
        pooled = weights @ patches / (weights.sum(dim=2, keepdim=True) + 1e-6)
        return maps[:, 0], self.region_linear(pooled), self.classifier(tokens[:, 0])


def train_epoch(model: Model, photos: Photos, alpha: float, device: torch.device, loaders: int) -> None:
    optimizer = torch.optim.AdamW([weights for weights in model.parameters() if weights.requires_grad], lr=5e-5)
    model.train()
    for images, labels in DataLoader(photos, 64, shuffle=True, num_workers=loaders):
        labels = labels.to(device)
        _, regions, logits = model(images.to(device))
        leaked = regions[:, 1].softmax(dim=1).gather(1, labels[:, None])
        loss = functional.cross_entropy(regions[:, 0], labels) + functional.cross_entropy(logits, labels)
        loss = loss - alpha * (1 - leaked + 1e-7).log().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


def count_hits(model: Model, photos: Photos, device: torch.device, loaders: int) -> NDArray[np.int64]:
    model.eval()
    hits, row = np.zeros((2, 3, 200), np.int64), 0
    for images, _ in DataLoader(photos, 8, num_workers=loaders):
        with torch.no_grad():
            maps = model(images.to(device))[0].cpu().numpy()
        for scores in maps:
            scores = cv2.resize(scores, (224, 224), interpolation=cv2.INTER_CUBIC)
            truth = photos.split.truth(row)
            boxes = [[int(edge * 224 / truth.size[at % 2]) for at, edge in enumerate(box[:4])] for box in truth.boxes]
            hits += box_hits((scores - scores.min()) / np.ptp(scores), boxes)
            row += 1
    return hits


def box_hits(scores: NDArray[np.float64], true_boxes: Sequence[Sequence[int]]) -> NDArray[np.bool_]:
    """By contour mode (largest, all), IoU bar and threshold."""
    levels = (scores * 255).astype(np.uint8)
    hits = np.zeros((2, 3, 200), bool)
    for at, threshold in enumerate(np.arange(0, 1, 0.005)):
        binary = cv2.threshold(levels, int(threshold * levels.max()), 255, cv2.THRESH_BINARY)[1]
        contours = cv2.findContours(binary, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)[0]
        for mode, chosen in enumerate(([max(contours, key=cv2.contourArea)] if contours else [], contours)):
            rectangles = [cv2.boundingRect(contour) for contour in chosen] or [(0, 0, 0, 0)]
            boxes = [(x, y, min(x + w, 223), min(y + h, 223)) for x, y, w, h in rectangles]
            best = max((_iou(box, true) for box in boxes for true in true_boxes), default=0)
            hits[mode, :, at] = [best >= bar for bar in (0.3, 0.5, 0.7)]
    return hits


def _iou(one: Sequence[int], other: Sequence[int]) -> float:
    width = max(min(one[2], other[2]) - max(one[0], other[0]) + 1, 0)
    height = max(min(one[3], other[3]) - max(one[1], other[1]) + 1, 0)
    areas = [(box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (one, other)]
    return width * height / (sum(areas) - width * height)
