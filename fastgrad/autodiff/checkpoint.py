"""`checkpoint`: discard a function's graph, and recompute it in the backward pass."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from fastgrad._kernels.devices import is_array
from fastgrad._kernels.runtime.operands import USE_KERNELS
from fastgrad.autodiff.arguments import check_callable, flatten_tree
from fastgrad.autodiff.signature import GraphSignature, is_recorded_since
from fastgrad.autodiff.trace import record_node
from fastgrad.core import config
from fastgrad.core.backward import compute_gradients
from fastgrad.core.config import RECORDING, REPLAYING, Mode
from fastgrad.core.function import Op
from fastgrad.core.graph import Subgraph
from fastgrad.core.saved import next_sequence_number
from fastgrad.core.variable import Variable, as_operand
from fastgrad.functions.elementwise import Where
from fastgrad.functions.masks import merge_masks
from fastgrad.functions.math.signs import conj
from fastgrad.functions.random_tape import RandomTape, is_single_threaded
from fastgrad.parameters.wrapper import Wrapper

SAVED_SETTINGS = (
    *(RECORDING, USE_KERNELS),
    *(config.TRAINING, config.NAMING, config.FUSING, config.DIFFERENTIATING),
)


class RepeatableCall:
    """One call of `f`, with what is needed to repeat it and to verify the repetition."""

    def __init__(self, f: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.f, self.arguments = f, flatten_tree((args, kwargs))
        self.settings = [(setting, setting.get()) for setting in SAVED_SETTINGS]
        self.tape = RandomTape()

    def run(self, args: Any, kwargs: Any) -> Any:
        """Call `f`, and replace its graph by one node."""
        since = next_sequence_number()
        with self.tape.record():
            result = self.f(*args, **kwargs)
        outputs = flatten_tree(result)
        leaves = outputs.leaves
        self.output_indices = [i for i, y in enumerate(leaves) if is_recorded_since(y, since)]
        if not self.output_indices:
            return result
        ys = [leaves[i] for i in self.output_indices]
        self.signature = GraphSignature(ys, since)
        sources = self.signature.sources
        # Lazy initialization draws from np.random, which shifts f's own draws in a repetition.
        if any(x._version > since for x in sources) and self.repeat() is None:
            return result
        # The other arguments are inputs too, so that a later in-place change is detected.
        arguments = [x for x in self.arguments.leaves if isinstance(x, Variable) or is_array(x)]
        inputs = dict.fromkeys([*sources, *map(as_operand, arguments)])
        aliases = record_node(Checkpoint(self), [x for x in inputs if x._value is not None], ys)
        for i, y in zip(self.output_indices, aliases, strict=True):
            y.name, leaves[i] = leaves[i].name, y
        return outputs.unflatten(leaves)

    def repeat(self) -> tuple[list[Variable], int] | None:
        """Return the recomputed outputs and the start of their graph, or None if they differ."""
        # Rewinding np.random blocks other threads' draws, so first try without.
        for rewinds in [True] if is_single_threaded() else [False, True]:
            since = next_sequence_number()
            with ExitStack() as stack:
                for setting, value in [*self.settings, (REPLAYING, True)]:
                    stack.enter_context(Mode(setting, value))
                stack.enter_context(self.tape.replay(rewinds))
                args, kwargs = self.arguments.unflatten(self.arguments.leaves)
                leaves = flatten_tree(self.f(*args, **kwargs)).leaves
            ys = [as_operand(leaves[i]) for i in self.output_indices if i < len(leaves)]
            if self.signature.matches(GraphSignature(ys, since)):
                return ys, since
        return None


class Checkpoint(Op):
    call: RepeatableCall
    takes_complex = skips_unused_outputs = True

    def backward(self, *gys: Variable) -> list[Variable | None]:
        return self.backward_masked(*gys, None)

    def backward_masked(self, *arguments: Any) -> list[Variable | None]:
        *gys, masks = arguments
        needs = self.needs
        targets = [x for x, is_needed in zip(self.inputs, needs, strict=True) if is_needed]
        if (repetition := self.call.repeat()) is None or not all(x.requires_grad for x in targets):
            name = getattr(self.call.f, "__name__", type(self.call.f).__name__)
            raise RuntimeError(
                f"checkpoint: {name} computed something else, or used other Parameters, when it "
                "ran again in the backward pass. Pass whatever changes between calls as an "
                "argument, such as a recurrent state, a loop variable or random numbers."
            )
        ys, since = repetition
        if masks is not None:
            with Mode(RECORDING, True):
                ys = list(map(apply_masks, ys, masks if len(ys) > 1 else [masks], strict=True))
        subgraph, seeds = Subgraph(ys, targets, since), [*map(conj, gys)]
        gradients = iter(compute_gradients(subgraph, ys, seeds, targets, RECORDING.get()))
        gxs = [next(gradients) if is_needed else None for is_needed in needs]
        return [None if gx is None else conj(gx) for gx in gxs]


def apply_masks(y: Variable, masks: list[Any] | None) -> Variable:
    """Return y with the selection that `where` made outside the checkpoint, if there was one."""
    if masks is None:
        return y
    return Where()(merge_masks(masks, y), y, 0) if masks else y.detach()


class Checkpointed(Wrapper):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not RECORDING.get():
            return self.wrapped(*args, **kwargs)
        return RepeatableCall(self.wrapped, args, kwargs).run(args, kwargs)


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function like f that saves only its arguments for the backward pass.

    That pass runs f again, with the same modes and the same draws from `np.random`, so dropout
    repeats its mask. Gradients also reach the Parameters that f uses through a closure or a Layer.
    If the second run differs from the first, the pass raises RuntimeError.

    Examples
    --------
    >>> x = fg.Variable(0.0)
    >>> y = fg.checkpoint(lambda x: F.sin(F.sin(x)) * 3)(x)
    >>> y.backward()
    >>> y.creator.inputs[0] is x, x.grad
    (True, variable(3.0))
    """
    check_callable("checkpoint", f)
    return Checkpointed(f)
