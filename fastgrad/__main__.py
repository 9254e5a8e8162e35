"""The command line: ``python -m fastgrad train`` and ``python -m fastgrad info``."""

import argparse
import math
import platform
import sys
from collections.abc import Callable
from typing import NoReturn

import numpy as np

import fastgrad as fg
from fastgrad._kernels.runtime import isa
from fastgrad.commands.train import train


def print_info(options: argparse.Namespace) -> None:
    print(f"fastgrad {fg.__version__}, NumPy {np.__version__}, Python {platform.python_version()}")
    print(f"instruction set: {isa.ACTIVE} (this CPU runs {', '.join(isa.SUPPORTED)})")
    print(f"threads: {fg.get_num_threads()}")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def make_number_parser(
    number_type: type, lower_bound: float, upper_bound: float, description: str
) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if lower_bound < number_type(text) < upper_bound:
                return number_type(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {description}, not {text!r}")

    return parse


def build_parser() -> Parser:
    parser = Parser(prog="python -m fastgrad", description=fg.__doc__)
    commands = parser.add_subparsers(required=True)
    summary = "train a 784-200-50-10 network on MNIST, with ReLU and SGD"
    command = commands.add_parser("train", help=summary, description=summary)
    command.set_defaults(run=train)
    add, parse_count = command.add_argument, make_number_parser(int, 0, 2**63, "a positive integer")
    add(
        "--data",
        help="mnist or fashion-mnist, which are downloaded, or a directory of IDX files "
        "(default: sample, the first 5,000 + 1,000 MNIST images, which need no network)",
    )
    add(
        "--epochs",
        type=parse_count,
        help="the total, including those before --resume (default: 10)",
    )
    add("--batch-size", type=parse_count, help="(default: 100)")
    add(
        "--lr",
        type=make_number_parser(float, 0, math.inf, "a positive number"),
        help="(default: 0.1)",
    )
    add(
        "--seed",
        type=make_number_parser(int, -1, 2**32, "from 0 to 2**32 - 1"),
        help="(default: 0)",
    )
    add("--plot", metavar="FILE", help="plot the curves and some predictions, as .png, .svg, ...")
    add("--save", metavar="FILE", help="write a checkpoint after each epoch")
    add("--resume", metavar="FILE", help="resume from a checkpoint; its options are the defaults")
    commands.add_parser("info", help="show the instruction set and threads").set_defaults(
        run=print_info
    )
    return parser


def main(argv: list[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    try:
        options.run(options)
    except (OSError, ValueError) as error:
        print("error:", *str(error).split("\n"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
