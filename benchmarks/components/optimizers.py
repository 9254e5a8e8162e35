"""Optimizers and their hooks, each with its fastest equivalent in PyTorch."""

from numpy.random import randn

from benchmarks.components.component import Component


def make_optimizer_component(build_fastgrad, build_torch, torch_hook=None):
    """A step updates `count` matrices from fixed gradients. `torch_hook` runs before it."""

    def sample_arrays(count, image_size, dtype):
        return [[randn(image_size, image_size).astype(dtype) for _ in "pg"] for _ in range(count)]

    def compute_updates(step, arrays):
        start = [x.copy() for x in arrays]
        step()
        return [x - old for x, old in zip(arrays, start, strict=True)]

    def build_fastgrad_step(fg, sizes, dtype):
        pairs = sample_arrays(*sizes, dtype)
        params = [fg.Parameter(values) for values, _ in pairs]
        for param, (_, grad) in zip(params, pairs, strict=True):
            param.grad = grad
        step = build_fastgrad(fg.optimizers).setup(params).update
        return step, lambda: compute_updates(step, [values for values, _ in pairs])

    def build_torch_step(torch, sizes, dtype):
        pairs = sample_arrays(*sizes, dtype)
        params = [torch.from_numpy(values).requires_grad_() for values, _ in pairs]
        for param, (_, grad) in zip(params, pairs, strict=True):
            param.grad = torch.from_numpy(grad)
        optimizer = build_torch(torch.optim, params)

        def step():
            if torch_hook:
                torch_hook(torch, params)
            optimizer.step()

        return step, lambda: compute_updates(step, [values for values, _ in pairs])

    return Component(build_fastgrad_step, build_torch_step, [(6, 10), (100, 40), (2, 1000)])


def add_sgd_hook(hook):
    def build(optim):
        optimizer = optim.SGD(0.01)
        optimizer.add_hook(hook(optim))
        return optimizer

    return build


def make_shrinking_clip_hook(optim):
    """With a fixed `max_norm`, only the first step would scale the gradients."""
    clip = optim.ClipGrad(1.0)

    def hook(params):
        clip(params)
        clip.max_norm *= 0.99999

    return hook


def fused_sgd(**options):
    return lambda optim, p: optim.SGD(p, 0.01, fused=True, **options)


OPTIMIZERS = {
    "SGD": make_optimizer_component(lambda optim: optim.SGD(0.01), fused_sgd()),
    "MomentumSGD": make_optimizer_component(
        lambda optim: optim.MomentumSGD(0.01), fused_sgd(momentum=0.9)
    ),
    "AdaGrad": make_optimizer_component(
        lambda optim: optim.AdaGrad(0.01), lambda optim, p: optim.Adagrad(p, fused=True)
    ),
    "RMSprop": make_optimizer_component(
        lambda optim: optim.RMSprop(), lambda optim, p: optim.RMSprop(p, foreach=True)
    ),
    "AdaDelta": make_optimizer_component(
        lambda optim: optim.AdaDelta(0.9), lambda optim, p: optim.Adadelta(p, foreach=True)
    ),
    "Adam": make_optimizer_component(
        lambda optim: optim.Adam(), lambda optim, p: optim.Adam(p, fused=True)
    ),
    "AdamW": make_optimizer_component(
        lambda optim: optim.AdamW(), lambda optim, p: optim.AdamW(p, fused=True)
    ),
    "WeightDecay": make_optimizer_component(
        add_sgd_hook(lambda optim: optim.WeightDecay(1e-4)), fused_sgd(weight_decay=1e-4)
    ),
    "ClipGrad": make_optimizer_component(
        add_sgd_hook(make_shrinking_clip_hook),
        fused_sgd(),
        lambda torch, params: torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True),
    ),
}
