"""All that differs between classification and detection in the training loop."""

import contextlib
import io
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor, nn
from torchvision.ops import box_convert

METRICS = {
    "accuracy": "Accuracy (%)",
    "top1_error": "Top-1 error (%)",
    "top5_error": "Top-5 error (%)",
    "ap": "AP (%)",
    "ap50": "AP@50 (%)",
    "ap75": "AP@75 (%)",
}


class Task(Protocol):
    """Images are a batch with values in [0, 1]; targets are a list, as the data set gives them."""

    output_layer: str  # The submodule whose outputs predictions are made from.

    def loss(self, model: nn.Module, images: Tensor, targets: list[Any]) -> Tensor: ...

    def predict(self, model: nn.Module, images: Tensor) -> list[Any]:
        """One prediction for each image, as plain Python values."""

    def score(self, pairs: list[tuple[Any, Any]]) -> dict[str, float]:
        """The metrics of (prediction, target) pairs, in percent."""


class Classification:
    output_layer = ""

    def loss(self, model: nn.Module, images: Tensor, targets: list[int]) -> Tensor:
        labels = torch.tensor(targets).to(images.device, non_blocking=True)
        return F.cross_entropy(self._logits(model, images), labels)

    def predict(self, model: nn.Module, images: Tensor) -> list[list[int]]:
        return self._logits(model, images).argsort(1, descending=True)[:, :5].tolist()

    def score(self, pairs: list[tuple[list[int], int]]) -> dict[str, float]:
        top1, top5 = (
            100 * sum(label in guesses[:k] for guesses, label in pairs) / len(pairs) for k in (1, 5)
        )
        return {"accuracy": top1, "top1_error": 100 - top1, "top5_error": 100 - top5}

    def _logits(self, model: nn.Module, images: Tensor) -> Tensor:
        return model(2 * images - 1)


Objects = dict[str, list[Any]]  # "boxes" (x1, y1, x2, y2), "labels", and "scores" or "difficult".


class Detection:
    output_layer = "head"

    def loss(self, model: nn.Module, images: Tensor, targets: list[Objects]) -> Tensor:
        truth = [
            {
                "boxes": _boxes(objects).to(images.device, non_blocking=True),
                "labels": torch.tensor(objects["labels"])
                .long()
                .to(images.device, non_blocking=True),
            }
            for objects in targets
        ]
        return torch.stack(list(model(list(images), truth).values())).sum()

    def predict(self, model: nn.Module, images: Tensor) -> list[Objects]:
        return [{key: found[key].tolist() for key in found} for found in model(list(images))]

    def score(self, pairs: list[tuple[Objects, Objects]]) -> dict[str, float]:
        found, truth = zip(*pairs, strict=True)
        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools reports every stage.
            evaluation = COCOeval(_as_coco(truth), _as_coco(found), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return dict(zip(("ap", "ap50", "ap75"), (100 * evaluation.stats[:3]).tolist(), strict=True))


def _boxes(objects: Objects) -> Tensor:
    return torch.tensor(objects["boxes"], dtype=torch.float32).reshape(-1, 4)


def _as_coco(images: tuple[Objects, ...]) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image_id, objects in enumerate(images):
        for index, box in enumerate(box_convert(_boxes(objects), "xyxy", "xywh").tolist()):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": objects["labels"][index],
                "bbox": box,
                "area": box[2] * box[3],
            }
            if "scores" in objects:
                annotation["score"] = objects["scores"][index]
            else:
                # COCO neither rewards nor punishes finding a crowd, as VOC treats these.
                annotation["iscrowd"] = objects["difficult"][index]
            annotations.append(annotation)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in range(len(images))],
        "categories": [{"id": label} for label in {each["category_id"] for each in annotations}],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


TASKS: dict[str, Task] = {"classification": Classification(), "detection": Detection()}
