"""Call every public callable with invalid arguments. It runs as a script, to isolate crashes.

Each callable starts from a valid call, and one argument at a time is replaced.
"""

import copy
import faulthandler
import inspect
import itertools
import os
import sys
import warnings

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L

EXPECTED_ERRORS = (
    TypeError,
    ValueError,
    IndexError,
    RuntimeError,
    OverflowError,
    MemoryError,
    BufferError,
)

# These read or write files, download, or change the whole process; their own tests cover them.
EXCLUDED_NAMES = {
    *("save_checkpoint", "load_checkpoint", "get_file", "plot_dot_graph", "set_num_threads"),
    *("VGG16", "ResNet", "ResNet50", "ResNet101", "ResNet152"),
    *("save_weights", "load_weights", "plot", "pretrained"),
}
# Only an optimizer calls these, and always with Parameters.
CALLBACKS = ("update_one", "ClipGrad.__call__", "FreezeParam.__call__", "WeightDecay.__call__")
OPERATORS = {f"__{name}__" for name in ["call", "getitem", "add", "rpow", "matmul", "lt", "and"]}


def make_ones(*shape):
    return np.ones(shape, np.float32)


def make_invalid_values():
    return [
        *(None, "text", {"a": 1}, [[1.0], [1.0, 2.0]], np.array([None, 1]), np.array(["a"])),
        *(1j, True, -1, 0, 7, 2**62, -(2**62), 2**70, 1.5, np.nan, (), (0, 0), (2**62, 2**62)),
        *(
            np.array(1.0),
            make_ones(0),
            make_ones(2, 0),
            make_ones(0, 2, 2, 2),
            make_ones(5),
            make_ones(*[1] * 64),
        ),
        *(np.full((2, 2), 1j), np.ones((2, 2), bool), np.array([-9, 2**62])),
    ]


def make_matrix():
    return fg.Variable(np.array([[0.75, 0.25], [0.25, 0.5]], np.float32))


KNOWN_CALLS = {
    F.col2im: [make_ones(1, 4), (1, 1, 2, 2), 2],
    fg.hvp: [F.sum, make_ones(2), make_ones(2)],
    fg.jvp: [F.sum, [make_ones(2)], [make_ones(2)]],
    fg.using_config: ["train", True],
    fg.utils.gradient_check: [F.sum, make_ones(2)],
    fg.utils.numerical_grad: [F.sum, make_ones(2)],
}


def make_candidate_arguments(name):
    """Return the values to try for the required parameter `name`."""
    arrays = [
        make_matrix(),
        fg.Variable(make_ones(2, 2, 2, 2)),
        fg.Variable(make_ones(2)),
        np.array([1, 0]),
    ]
    uncommon = [
        fg.Variable(make_ones(2, 2, 2)),
        (2, 2),
        [make_ones(2), make_ones(2)],
        np.float32,
        "ij",
        F.sum,
    ]
    uncommon += [
        L.Linear(2, in_size=2),
        fg.datasets.ArrayDataset(make_ones(4, 2), make_ones(4)),
        [F.sum],
        b"ab",
    ]
    is_array = len(name) <= 2 or name in ("gamma", "beta", "mean", "var")
    return [*arrays, 2, 1, *uncommon] if is_array else [2, 1, *arrays, *uncommon]


def exercise_result(result):
    """Differentiate, step or call `result`, since some invalid arguments only fail on use."""
    if isinstance(result, fg.Variable):
        if result.requires_grad and result.data is not None and result.size < 10**6:
            result.backward()
    elif isinstance(result, fg.optimizers.Optimizer):
        result.apply([make_ones(2)], [make_ones(2)])
    elif isinstance(result, fg.DataLoader):
        next(result, None)
    elif isinstance(result, (fg.optimizers.ClipGrad, fg.optimizers.WeightDecay)):
        param = fg.Parameter(make_ones(2))
        param.grad = make_ones(2)
        result([param])
    elif callable(result) and not isinstance(result, type):
        for x in (make_ones(2, 2), make_ones(2, 2, 2), make_ones(2, 2, 2, 2), np.array([1, 0]), 1):
            try:
                exercise_result(result(x))
            except EXPECTED_ERRORS:
                continue


def find_public_callables():
    modules = [fg, F, L, fg.models, fg.optimizers, fg.transforms, fg.utils, fg.dataloaders]
    found = {}
    for module in modules:
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value) and name not in EXCLUDED_NAMES:
                found.setdefault(value, f"{module.__name__}.{name}")
    found[fg.datasets.ArrayDataset] = "fastgrad.datasets.ArrayDataset"
    for cls, name in list(found.items()):
        if isinstance(cls, type):
            found.update(find_public_methods(name, cls))
    return {name: value for value, name in found.items() if not name.endswith(CALLBACKS)}


def find_public_methods(qualified_name, cls):
    """Yield each public method, as a function that calls it on a new instance, and its name."""
    arguments = (
        [make_matrix().data] if cls in (fg.Variable, fg.Parameter) else find_valid_call(cls)[0]
    )

    def make_method_caller(name):
        def call(*positional, **options):
            return getattr(cls(*copy.deepcopy(arguments)), name)(*positional, **options)

        instance = cls(*copy.deepcopy(arguments))
        is_forward = name == "__call__" and isinstance(instance, fg.Layer)
        call.__wrapped__ = getattr(instance, "forward" if is_forward else name)  # its signature
        return call

    for name in dir(cls):
        is_public = (name[0] != "_" or name in OPERATORS) and name not in EXCLUDED_NAMES
        if is_public and callable(getattr(cls, name, None)):
            yield make_method_caller(name), f"{qualified_name}.{name}"


def find_valid_call(function):
    """Return valid positional arguments if any are found, and the optional parameter names."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a compiled class
        return [make_ones(2)], []
    optional = [
        p.name for p in parameters if p.default is not p.empty and p.name not in EXCLUDED_NAMES
    ]
    names = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    if known := KNOWN_CALLS.get(function):
        return known, optional
    choices = [make_candidate_arguments(name) for name in names]
    for depth in (1, 3, None):
        for arguments in itertools.islice(itertools.product(*[c[:depth] for c in choices]), 400):
            try:
                function(*copy.deepcopy(arguments))
            except Exception:
                continue
            return list(arguments), optional
    return [c[0] for c in choices], optional


def check_call(function, arguments, options):
    try:
        exercise_result(function(*arguments, **options))
    except EXPECTED_ERRORS as error:
        return None if str(error) else f"{error!r} has no message"
    except Exception as error:
        return repr(error)
    return None


def find_faults(name, function):
    arguments, optional = find_valid_call(function)
    for parameter in [*range(len(arguments)), *optional]:
        for value in make_invalid_values():
            positional, options = copy.deepcopy(arguments), {}
            (options if isinstance(parameter, str) else positional)[parameter] = value
            call = f"{name}, argument {parameter} = {value!r:.40}".replace("\n", "")
            print(call, file=sys.stderr, flush=True)  # the last line identifies a crash
            if found := check_call(function, positional, options):
                yield f"{call}: {found}"


def main(names):
    warnings.simplefilter("ignore")
    sys.unraisablehook = lambda unraisable: print(
        "fault:", f"{unraisable.object} raised {unraisable.exc_value!r}"
    )
    if sys.platform == "linux" and "libasan" not in os.environ.get("LD_PRELOAD", ""):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    for name, function in find_public_callables().items():
        if not names or name in names:
            faulthandler.dump_traceback_later(60, exit=True)
            for found in find_faults(name, function):
                print("fault:", found, flush=True)
    print("finished")


if __name__ == "__main__":
    main(sys.argv[1:])
