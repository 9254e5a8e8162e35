# Optimizer updates, in place and in one pass. All loops share the signature `UpdateLoop`.


cdef inline real flush_subnormal(real x) noexcept nogil:
    """Decaying state would become subnormal, which makes each update many times slower."""
    return <real>0 if magnitude(x) < select_by_type(x, FLT_MIN, DBL_MIN) else x


cdef void sgd(
    Py_ssize_t n, real* param, const real* grad, real* state0, real* state1,
    const double* hyperparameters,
) noexcept nogil:
    cdef real lr = hyperparameters[0]
    for i in range(n):
        param[i] -= lr * grad[i]


cdef void rescale(
    Py_ssize_t n, real* param, const real* grad, real* state0, real* state1,
    const double* hyperparameters,
) noexcept nogil:
    cdef real factor = hyperparameters[0]
    for i in range(n):
        param[i] *= factor


cdef void momentum(
    Py_ssize_t n, real* param, const real* grad, real* state0, real* state1,
    const double* hyperparameters,
) noexcept nogil:
    cdef real lr = hyperparameters[0], decay = hyperparameters[1], velocity
    for i in range(n):
        velocity = flush_subnormal(decay * state0[i] - lr * grad[i])
        state0[i] = velocity
        param[i] += velocity


cdef void adam(
    Py_ssize_t n, real* param, const real* grad, real* state0, real* state1,
    const double* hyperparameters,
) noexcept nogil:
    cdef real lr = hyperparameters[0], eps = hyperparameters[3], param_scale = hyperparameters[4]
    cdef real rate1 = 1 - hyperparameters[1], rate2 = 1 - hyperparameters[2], mean, mean_square
    for i in range(n):
        mean = flush_subnormal(state0[i] + rate1 * (grad[i] - state0[i]))
        mean_square = flush_subnormal(state1[i] + rate2 * (grad[i] * grad[i] - state1[i]))
        state0[i], state1[i] = mean, mean_square
        param[i] = param_scale * param[i] - lr * (mean / (sqrt(mean_square) + eps))


cdef void scale_by_rms(
    Py_ssize_t n, real* param, const real* grad, real* state0, real* state1,
    const double* hyperparameters,
) noexcept nogil:
    """AdaGrad and RMSprop, which differ only in `decay` and `grad_weight`."""
    cdef real lr = hyperparameters[0], decay = hyperparameters[1], grad_weight = hyperparameters[2]
    cdef real eps = hyperparameters[3], mean_square
    for i in range(n):
        mean_square = flush_subnormal(decay * state0[i] + grad_weight * grad[i] * grad[i])
        state0[i] = mean_square
        param[i] -= lr * (grad[i] / (sqrt(mean_square) + eps))


cdef void adadelta(
    Py_ssize_t n, real* param, const real* grad, real* state0, real* state1,
    const double* hyperparameters,
) noexcept nogil:
    cdef real lr = hyperparameters[0], decay = hyperparameters[1], eps = hyperparameters[2]
    cdef real grad_weight = 1 - hyperparameters[1], mean_square, step
    for i in range(n):
        mean_square = flush_subnormal(decay * state0[i] + grad_weight * grad[i] * grad[i])
        step = sqrt((state1[i] + eps) / (mean_square + eps)) * grad[i]
        state0[i] = mean_square
        state1[i] = flush_subnormal(decay * state1[i] + grad_weight * step * step)
        param[i] -= lr * step


register("sgd", <void*>sgd[float], <void*>sgd[double])
register("rescale", <void*>rescale[float], <void*>rescale[double])
register("momentum", <void*>momentum[float], <void*>momentum[double])
register("adam", <void*>adam[float], <void*>adam[double])
register("scale_by_rms", <void*>scale_by_rms[float], <void*>scale_by_rms[double])
register("adadelta", <void*>adadelta[float], <void*>adadelta[double])
