"""Gradient masks, which exempt the elements that `where` did not select from ``0 * inf = NaN``.

`where` attaches its condition to each branch's gradient. An op that receives only masked gradients
zeroes the unselected elements of its own result, and passes the mask on. The mask is a constant, so
this is correct at every order. A mask is nonzero where selected, and is reduced only when it is
used: until then it may have the shape from before the engine summed over broadcast axes.
"""

import functools
from typing import Any

import numpy as np

from fastgrad._kernels.types import Array
from fastgrad.core.accumulator import DeferredGradient, MaskedGradient, make_zero_gradient
from fastgrad.core.function import Op
from fastgrad.core.variable import Variable


class MergeMasks(Op):
    """The union of masks, as booleans that broadcast to `shape`."""

    shape: tuple[int, ...]
    differentiable = False

    def forward(self, *masks: Array) -> Array:
        return functools.reduce(np.logical_or, map(self.unbroadcast, masks))

    def unbroadcast(self, mask: Array) -> Array:
        if mask.ndim > len(self.shape):
            mask = mask.any(tuple(range(mask.ndim - len(self.shape))))
        axes = [i for i in range(-mask.ndim, 0) if self.shape[i] == 1 != mask.shape[i]]
        return mask.any(tuple(axes), keepdims=True) if axes else mask.astype(bool, copy=False)


class ExpandMask(Op):
    """Broadcast a mask to `shape`, and insert axes of length 1 at `new_axes` of the result."""

    shape: tuple[int, ...]
    new_axes: tuple[int, ...]
    dtype: type
    differentiable = False

    def forward(self, mask: Array) -> Array:
        mask = np.broadcast_to(mask.astype(self.dtype, copy=False), self.shape)
        return np.expand_dims(mask, self.new_axes)


def merge_masks(masks: list[Any], gy: Variable) -> Variable:
    """Return the union of the masks of the gradients that were summed into gy."""
    groups: dict[Any, list[Any]] = {}
    for mask in {id(mask): mask for mask in masks}.values():
        groups.setdefault(type(mask) if isinstance(mask, DeferredGradient) else None, []).append(
            mask
        )
    dense: list[Variable] = groups.pop(None, [])
    dense += [gradient_class.sum_all(group, gy) for gradient_class, group in groups.items()]
    if len(dense) == 1 and dense[0].dtype.kind == "b" and dense[0].shape == gy.shape:
        return dense[0]
    return MergeMasks(gy.shape)(*dense)


def uses_mask(x: Variable) -> bool:
    """Return whether the op that created x would use a mask on x's gradient."""
    method = getattr(type(x.creator), "backward_masked", Op.backward_masked)
    return method is not Op.backward_masked


def attach_mask(gradient: Any, mask: Any) -> Any:
    """Return the gradient with the mask, unless it is None or a symbolic zero."""
    is_array = isinstance(gradient, (Variable, DeferredGradient))
    return MaskedGradient(gradient, mask) if is_array else gradient


def make_mask_gradient(masks: list[Any] | None, gy: Variable) -> Variable:
    """Return an array like gy that is 1 where `masks` select; everywhere if that is None."""
    if masks:
        return ExpandMask(gy.shape, (), np.float32)(merge_masks(masks, gy))
    zeros = make_zero_gradient(gy, gy.shape, np.dtype(np.float32))
    return zeros + 1 if masks is None else zeros


class LinearOp(Op):
    """An op that moves, copies or adds elements. Its `backward` also maps a mask to the inputs.

    So `backward` must be linear, and distinct elements of the mask must not cancel.
    """

    saved_for_backward = ()
    takes_complex = True

    def backward_masked(self, *arguments: Any) -> Any:
        *gys, masks = arguments
        gxs = self.backward(*gys)
        if not any(map(uses_mask, self.inputs)):
            return gxs
        output_masks = masks if len(gys) > 1 else [masks]
        input_masks = self.backward(*map(make_mask_gradient, output_masks, gys, strict=True))
        if isinstance(gxs, (tuple, list)):
            return tuple(map(attach_mask, gxs, input_masks, strict=True))
        return attach_mask(gxs, input_masks)
