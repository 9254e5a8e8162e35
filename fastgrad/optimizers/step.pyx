"""The loops over Parameters in an optimizer step, which would dominate a small step in Python."""

cimport numpy as cnp
from numpy cimport ndarray

from fastgrad._kernels.drivers.optimizer_update cimport UpdateRule
from fastgrad._kernels.runtime.views cimport have_same_float_spec
from fastgrad.core.function cimport dispatch
from fastgrad.core.variable cimport Variable, as_operand, as_operands, wrap_output
from fastgrad.parameters.search cimport find_params

import numpy as np

from fastgrad._kernels.devices import to_same_device
from fastgrad.parameters.parameter import Parameter
from fastgrad.optimizers.ops import CopyArrays, get_update_op

cnp.import_array()

cdef object copy_op = CopyArrays()


def find_params_to_update(target):
    cdef Variable param
    params = find_params(target)
    return [param for param in params if param._grad is not None and param.requires_grad]


def update_params(UpdateRule rule, list params, dict states, hyperparameters, weight_decay):
    """Dispatch one `OptimizerUpdate` per device. `weight_decay` is a number or None."""
    cdef Variable param
    cdef bint has_weight_decay = weight_decay is not None
    vector = make_vector((*hyperparameters, weight_decay) if has_weight_decay else hyperparameters)
    cdef list cpu_inputs = [vector], gpu_inputs = [vector], inputs
    for param in params:
        if param._grad is None:  # a hook cleared it
            continue
        values = param._read()
        inputs = cpu_inputs if isinstance(values, ndarray) else gpu_inputs
        inputs.append(param)
        inputs.append(param._grad)
        for array in get_state(rule, states, param, values):
            inputs.append(wrap_output(array))
    for inputs in cpu_inputs, gpu_inputs:
        if len(inputs) > 1:
            op = get_update_op(rule, len(inputs) // rule.operand_count, has_weight_decay)
            dispatch(op, tuple(inputs))


cdef Variable make_vector(numbers):
    cdef cnp.npy_intp i, length = len(numbers)
    cdef ndarray vector = cnp.PyArray_EMPTY(1, &length, cnp.NPY_DOUBLE, 0)
    for i in range(length):
        (<double*>vector.data)[i] = numbers[i]
    return wrap_output(vector)


cdef tuple get_state(UpdateRule rule, dict states, param, values):
    cdef tuple state = states.get(param)
    if state is None:
        dtype = np.float32 if values.itemsize < 4 else values.dtype.newbyteorder("=")
        state = tuple([np.zeros_like(values, dtype) for _ in range(rule.buffer_count)])
        if rule.has_step_count:
            state += (np.zeros_like(values, np.int64, shape=(1,)),)
        states[param] = state
    elif len(state) != rule.operand_count - 2:
        raise ValueError(
            f"update: a parameter has {len(state)} state arrays instead of "
            f"{rule.operand_count - 2}. Delete its entry in `state`, or make a new optimizer.")
    elif state and not (have_same_float_spec(state[0], values) and type(state[-1]) is ndarray):
        if state[0].shape != values.shape:
            raise ValueError(
                f"update: a parameter of shape {state[0].shape} now has shape {values.shape}, "
                "so its state does not match. Make a new optimizer.")
        # The parameter may have moved to another device.
        state = states[param] = tuple([to_same_device(array, values) for array in state])
    return state


cpdef list copy_all(list operands):
    """Return an untracked copy of each array or Variable, from one op."""
    copies = dispatch(copy_op, as_operands(tuple(operands)))
    return copies if type(copies) is list else [copies]


def are_matching_array_lists(params, grads):
    """Return whether both are flat lists of float32 or float64 arrays with equal shapes."""
    if not (type(params) is list and type(grads) is list and len(params) == len(grads)):
        return False
    for i in range(len(params)):
        values, grad = (<list>params)[i], (<list>grads)[i]
        if not (type(values) is type(grad) is ndarray and have_same_float_spec(values, grad)):
            return False
    return True


def bind_placeholders(list placeholders, dict indices, list copies, list grads):
    """Return a persistent Parameter that aliases each copy whose gradient is not None.

    `indices` maps a position in `copies` to one in `placeholders`. Both grow as needed.
    """
    cdef Variable placeholder, copy
    cdef list bound = []
    for position in range(len(copies)):
        if grads[position] is None:
            continue
        index = indices.setdefault(position, len(indices))
        if index == len(placeholders):
            placeholders.append(Parameter(None))
        placeholder, copy = placeholders[index], copies[position]
        placeholder._value, placeholder._counter = copy._read(), copy._get_counter()
        placeholder.name, placeholder._names = copy.name, copy._names
        placeholder._grad = as_operand(grads[position])
        bound.append(placeholder)
    return bound


def unbind_placeholders(list placeholders):
    cdef Variable placeholder
    for placeholder in placeholders:
        placeholder._value = placeholder._counter = placeholder._grad = placeholder._names = None
