"""Data loaders and image transforms, each with its fastest equivalent in PyTorch."""

import numpy as np
from numpy.random import randint

from benchmarks.components.component import Component


def make_loader_component(transform, build_torch, dtype="u1", stream=False):
    """A step is an epoch of eight batches of images, each one `index_select` in PyTorch."""

    def sample_arrays(batch, image_size):
        return randint(256, size=(8 * batch, 3, image_size, image_size)).astype(dtype), randint(
            9, size=8 * batch
        )

    def sum_batches(batches):
        return [np.sum([np.asarray(x, float).sum((0, -1)) for x, _ in batches], 0)]

    def build_fastgrad_step(fg, sizes, _):
        steps = transform and fg.transforms.Compose(transform(fg.transforms))
        data = fg.datasets.ArrayDataset(*sample_arrays(*sizes), None, transform=steps)
        batches = (fg.SeqDataLoader if stream else fg.DataLoader)(data, sizes[0])
        return lambda: sum(1 for _ in batches), lambda: sum_batches(batches)

    def build_torch_step(torch, sizes, _):
        x, t = map(torch.from_numpy, sample_arrays(*sizes))

        def generate_batches():
            order = (
                torch.arange(len(x)).view(-1, 8).T if stream else torch.randperm(len(x)).view(8, -1)
            )
            return ((build_torch(torch, x.index_select(0, rows)), t[rows]) for rows in order)

        return lambda: sum(1 for _ in generate_batches()), lambda: sum_batches(generate_batches())

    return Component(build_fastgrad_step, build_torch_step, [(8, 8), (128, 32)])


def flip_randomly(torch, x):
    rows = torch.rand(len(x)) < 0.5
    x[rows] = x[rows].flip(-1)
    return x


MEAN, STD = np.float32([[[120]], [[110]], [[100]]]), np.float32([[[60]], [[70]], [[80]]])
LOADERS = {
    "DataLoader": make_loader_component(None, lambda t, x: x, "f"),
    "SeqDataLoader": make_loader_component(None, lambda t, x: x, "f", stream=True),
    "Flatten, ToFloat, Normalize": make_loader_component(
        lambda T: [T.Flatten(), T.ToFloat(), T.Normalize(0, 255)],
        lambda t, x: x.flatten(1).float().div_(255),
    ),
    "AsType, Normalize by channel": make_loader_component(
        lambda T: [T.AsType("f"), T.Normalize(MEAN.ravel(), STD.ravel())],
        lambda t, x: x.float().sub_(t.from_numpy(MEAN)).div_(t.from_numpy(STD)),
    ),
    "RandomHorizontalFlip": make_loader_component(
        lambda T: [T.RandomHorizontalFlip()], flip_randomly
    ),
    "CenterCrop, ToInt": make_loader_component(
        lambda T: [T.CenterCrop(4), T.ToInt()],
        lambda t, x: x[
            ..., (offset := (x.shape[-1] - 4) // 2) : offset + 4, offset : offset + 4
        ].long(),
    ),
}


def build_fastgrad_pillow_step(fg, sizes, _):
    T, x = fg.transforms, randint(256, size=(3, *sizes)).astype("u1")
    steps = T.Compose([T.ToPIL(), T.Resize(24), T.Convert("L"), T.ToArray()])
    return lambda: steps(x), lambda: [steps(x)]


def build_torch_pillow_step(torch, sizes, _):
    from PIL import Image

    x = randint(256, size=(3, *sizes)).astype("u1")

    def step():
        image = Image.fromarray(x.transpose(1, 2, 0)).resize((24, 24), 2).convert("L")
        return torch.from_numpy(np.array(image))[None].float()

    return step, lambda: [step().numpy()]
