"""Train the example model, and write model.onnx and samples.npz beside this file.

Needs torch, scikit-learn and onnx. The data is scikit-learn's copy of "Optical Recognition of
Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 256
EPOCHS = 15
BATCH = 64


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32)
        self.conv2, self.norm2 = nn.Conv2d(32, 48, 3, padding=1, bias=False), nn.BatchNorm2d(48)
        self.conv3, self.norm3 = nn.Conv2d(48, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)
        self.hidden = nn.Linear(256, 96)
        self.classifier = nn.Linear(96, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.norm1(self.conv1(image)).relu()
        x = nn.functional.max_pool2d(self.norm2(self.conv2(x)).relu(), 2)
        x = nn.functional.max_pool2d(self.norm3(self.conv3(x)).relu(), 2)
        return self.classifier(self.hidden(x.flatten(1)).relu())


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    model.eval()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.images))
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[order, None]
    labels = torch.tensor(digits.target)[order]

    model = Network()
    train(model, images[HELD_OUT:], labels[HELD_OUT:])
    images, labels = images[:HELD_OUT], labels[:HELD_OUT]
    print(f"held-out accuracy: {(model(images).argmax(1) == labels).float().mean():.1%}")

    torch.onnx.export(
        model,
        (images[:2],),
        HERE / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.savez_compressed(HERE / "samples.npz", image=images.numpy(), labels=labels.numpy())


if __name__ == "__main__":
    main()
