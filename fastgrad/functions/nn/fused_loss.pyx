"""The base class of losses whose forward kernel also computes the gradient.

It is compiled because every training step runs it, and a step of a tiny model takes microseconds.
"""

cimport cython
cimport numpy as cnp
from numpy cimport ndarray

from fastgrad._kernels.runtime.context_setting cimport ContextSetting
from fastgrad._kernels.runtime.operands cimport get_kernel_type, get_kernel_type_of
from fastgrad.core.accumulator cimport CopyOnWriteGradient
from fastgrad.core.function cimport FusedOp, Op, dispatch
from fastgrad.core.saved cimport SavedTensor
from fastgrad.core.variable cimport Variable, as_operand

from fastgrad._kernels.devices import have_equal_bytes
from fastgrad.core import config
from fastgrad.functions.array.shapes import copy
from fastgrad.functions.masks import attach_mask, merge_masks
from fastgrad.functions.math.arithmetic import Mul
from fastgrad.functions.math.selections import where

cnp.import_array()

cdef ContextSetting recording = config.RECORDING
cdef tuple GRADIENT_INDICES = ((), (0,), (1,), (0, 1))


cdef class FusedLoss(Op):
    """A scalar loss of x and t. A subclass defines `forward` and `compute_gradient`.

    Its first param lists the inputs whose gradients `forward` returns after the loss. If those are
    all that is needed, the node saves no input, which avoids hashing a large user-held array.
    """

    cdef dict backups  # by input index, the SavedTensors of residuals that a leaf's `grad` shares

    @property
    def residual_count(self):
        return len(<tuple>self._params[0])

    def output_names(self, *inputs):
        return None

    def backward(self, Variable gy):
        cdef tuple needs = self._get_needs()
        return (self.get_gradient(0, gy) if needs[0] else None,
                self.get_gradient(1, gy) if needs[1] else None)

    def backward_masked(self, gy, masks):
        mask, gxs = merge_masks(masks, gy), []
        for gx in self.backward(gy):
            gx = gx.gradient if type(gx) is CopyOnWriteGradient else gx
            gxs.append(None if gx is None else attach_mask(where(mask, gx, 0), mask))
        return gxs

    cdef tuple _get_saved_indices(self):
        return () if self._needs.count(True) == len(<tuple>self._params[0]) else (0, 1)

    cdef object get_gradient(self, int index, Variable gy):
        cdef tuple indices = self._params[0]
        if index not in indices:
            return self.compute_gradient(index, gy, *self.inputs)
        cdef Variable gx, residual = self._residuals[index if len(indices) == 2 else 0]
        cdef SavedTensor backup
        cdef bint is_shared = False
        with cython.critical_section(self):
            backup = None if self.backups is None else self.backups.get(index)
            # A leaf's `grad` can share the residual in one pass: a write to it then fills `backup`.
            if backup is None and (<Variable>self.inputs[index]).creator is None:
                self.backups, is_shared = self.backups or {}, True
                self.backups[index] = residual._get_counter().save(residual._value, True)
        if backup is not None:
            residual = copy(residual)
            if backup.is_sealed:  # checked after the copy, since another thread may be writing
                residual = as_operand(backup.array)
        cdef LossBackward op = LossBackward.__new__(LossBackward)
        op._params = type(self), self._params, index
        gx = dispatch(op, (gy, residual, self.inputs[0], self.inputs[1]))
        return CopyOnWriteGradient(gx) if is_shared and gx._value is residual._value else gx


cdef class LossBackward(FusedOp):
    """The precomputed gradient of one input of a `FusedLoss`, times gy."""

    param_names = ("loss_class", "loss_params", "index")

    def forward(self, gy, gradient, x, t):
        return gradient if float(gy) == 1 else Mul.loop(gy, gradient)

    def decompose(self, gy, gradient, x, t):
        loss_class, loss_params, index = self._params
        CheckLossInputs(*self._params)(gradient, x, t)
        return loss_class(*loss_params).compute_gradient(index, gy, x, t)


class CheckLossInputs(Op):
    """Raises unless x and t, which the loss did not save, still give exactly that gradient."""

    differentiable = False
    param_names = LossBackward.param_names

    def forward(self, gradient, x, t):
        loss_class, loss_params, index = self.params
        with config.using_config("kernels", True):
            _, *gradients = loss_class((index,), *loss_params[1:]).forward(x, t)
        if not (gradients and gradients[0].dtype == gradient.dtype
                and have_equal_bytes(gradients[0], gradient)):
            raise RuntimeError(
                f"backward: an input of {loss_class.__name__} ({x.dtype}, shape {x.shape}) was "
                "modified in place after the forward pass. Call backward() first, or pass a copy.")
        return ()


def apply_loss(type loss_class, Variable x, Variable t, tuple options=(), bint has_labels=False):
    """Return the loss, and have the kernel precompute the gradients that can be needed."""
    cdef tuple indices = ()
    cdef bint with_gt = t.requires_grad and loss_class.computes_target_gradient
    if (x.requires_grad or with_gt) and recording.is_on():
        values = x._read()
        if ((get_kernel_type_of(values) if has_labels else get_kernel_type((values, t._read())))
                and cnp.PyArray_SIZE(<ndarray>values)):
            indices = GRADIENT_INDICES[x.requires_grad + 2 * with_gt]
    cdef FusedLoss op = loss_class.__new__(loss_class)
    op._params = (indices,) + options
    outputs = dispatch(op, (x, t))
    return (<list?>outputs)[0] if indices else outputs


def are_plain_labels(Variable x, Variable t):
    """Return whether x is (n, classes) and t is n unnamed, untracked integers: the usual case."""
    if not (type(x._value) is ndarray and type(t._value) is ndarray):
        return False
    cdef ndarray logits = <ndarray>x._value, labels = <ndarray>t._value
    return (t._names is None and not t.requires_grad and cnp.PyArray_ISINTEGER(labels)
            and logits.ndim == 2 and labels.ndim == 1 and logits.shape[0] == labels.shape[0]
            and logits.shape[1] > 1)
