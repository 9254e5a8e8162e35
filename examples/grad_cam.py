"""Classify a photograph with a pretrained ResNet-18, and plot its Grad-CAM heatmaps.

The weights, timm/resnet18.a1_in1k, are downloaded with `pip install huggingface_hub`.
"""

import argparse

import numpy as np
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import fastgrad as fg
import fastgrad.functions as F

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def download_weights():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def compute_grad_cam(model, logits, label):
    """Return the contribution of each position of the last feature maps to logit `label`."""
    features = model.layer4.outputs[0]()
    features.cleargrad()
    logits[0, label].backward(retain_grad=True)
    channel_weights = F.mean(features.grad, (2, 3), keepdims=True)
    return F.relu(F.sum(channel_weights * features, 1)).data[0]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", default=get_sample_data("grace_hopper.jpg", False))
    parser.add_argument("--weights", help="a safetensors file; by default it is downloaded")
    parser.add_argument("--labels", help="a file of class names; by default it is downloaded")
    parser.add_argument("--picture", default="grad_cam.png")
    options = parser.parse_args(argv)

    model = fg.models.ResNet18()
    model.load_state_dict(model.from_timm(load_file(options.weights or download_weights())))
    names = fg.datasets.ImageNet.labels(root=options.labels)
    with Image.open(options.image) as photograph:
        image = ImageOps.fit(fg.transforms.Convert("RGB")(photograph), (224, 224))
    x = (np.asarray(image, np.float32) / 255 - MEAN) / STD
    with fg.test_mode():
        logits = model(x.transpose(2, 0, 1)[np.newaxis])

    probabilities = F.softmax(logits).data[0]
    heatmaps = {
        int(label): compute_grad_cam(model, logits, label)
        for label in np.argsort(-probabilities)[:3]
    }
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for axes, label in zip(figure.subplots(1, 3), heatmaps, strict=True):
        title = f"{names[label].split(',')[0]}: {probabilities[label]:.0%}"
        print(title)
        axes.set(title=title, xticks=[], yticks=[])
        extent = axes.imshow(image).get_extent()
        axes.imshow(heatmaps[label], "jet", alpha=0.4, extent=extent, interpolation="bicubic")
    figure.savefig(options.picture)
    return heatmaps


if __name__ == "__main__":
    main()
