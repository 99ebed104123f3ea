"""The `unweave` command: its options and its exit status. _commands.py does the work."""

import argparse
import re
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from unweave import _cli_values, _commands, _core
from unweave._errors import Error, InternalError

BAD_INPUT = 2
INTERNAL_ERROR = 3


def _extents(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.replace("x", ",").split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 256, 16x16 or 8,8,4") from None


def _formulas(text: str) -> tuple[str, ...]:
    return tuple(text.replace("x", ",").split(","))


def _size(text: str) -> tuple[str, int | range]:
    if not (match := re.fullmatch(r"(\w+)=(\d+)(?:\.\.(\d+)(?::([1-9]\d*))?)?", text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not such as N=64, N=1..500 or, in steps of 4, N=4..500:4")
    name, least, most, step = match.groups()
    return name, int(least) if most is None else range(int(least), int(most) + 1, int(step or 1))


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 up")
    return int(text)


def _source_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a CUDA source file")
    add("-I", dest="include_dirs", action="append", default=[], metavar="DIR", help="look for includes here too")
    add("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add("--skip-include", action="append", default=[], metavar="NAME", help="vouch that this header may be missing")
    for option, meaning in [
        ("--grid-barrier", "have the __syncthreads() on this line wait for the whole grid"),
        ("--evaluated-loop", "run the loop that starts on this line from the host"),
    ]:
        add(option, type=int, action="append", default=[], metavar="LINE", help=meaning)


def _entry_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--entry", metavar="NAME", help="a kernel or a host function; not needed if there is only one")


def _entries_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--entry",
        action="append",
        default=[],
        metavar="NAME",
        help="only this one, such as 'scale<float>'; may be repeated",
    )


def _call_options(parser: argparse.ArgumentParser, with_sizes: bool = False) -> None:
    _source_options(parser)
    add = parser.add_argument
    add("arguments", nargs="*", default=[], metavar="name=value", help="one for each parameter")
    _entry_option(parser)
    extents = _formulas if with_sizes else _extents
    add("--grid", type=extents, metavar="SIZE", help="such as 64 or 8x8")
    add("--block", type=extents, metavar="SIZE", help="such as 256 or 16x16")
    add("--shared", type=str if with_sizes else int, default=0, metavar="BYTES", help="dynamic shared memory")
    add("--symbol", action="append", default=[], metavar="NAME=VALUE", help="set a __constant__ or __device__ variable")
    add("--seed", type=_seed, default=0, help="of the random generators (default: 0)")
    add("--backend", help="cpu (the default) or interpreter")


def _gradcheck_options(parser: argparse.ArgumentParser) -> None:
    _call_options(parser, with_sizes=True)
    add = parser.add_argument
    add("--size", type=_size, action="append", default=[], metavar="N=SIZE", help="fix a size, or bound it: N=1..500")
    add("--trials", type=int, metavar="COUNT", help="by default, enough to make each size wide and each 1")
    add("--tolerance", type=float, help="the relative error allowed to what runs in the kernel's own precision")
    add("--no-check", dest="check", action="store_false", help="do not look for races and other faults first")
    add = parser.add_argument_group("auditing a hand-written backward pass").add_argument
    add("--backward", metavar="NAME", help="a kernel or host function; it gets x as x, and its derivative as d_x")
    add("--backward-file", metavar="FILE", help="where it is defined, if not in FILE")
    add("--backward-arg", action="append", default=[], metavar="name=value", help="a value, or a name such as d_out")
    add("--backward-grid", type=_formulas, metavar="SIZE", help="default: as --grid")
    add("--backward-block", type=_formulas, metavar="SIZE", help="default: as --block")
    add("--backward-shared", metavar="BYTES", help="default: as --shared")
    add("--backward-writes", choices=["adds", "overwrites"], help="what it must do to the gradients (default: either)")


def _json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="report in JSON")


def _wrt_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wrt", type=_names, metavar="NAME,...", help="differentiate by these parameters")


def _non_finite_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--non-finite", action="store_true", help="also name the first operation that makes a NaN or an infinity"
    )


def _save_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--save", metavar="DIR", help="write each array, as it is afterwards, to DIR/name.npy")


def _emit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mode", choices=list(_core.Mode.__members__), default="reverse", help="default: reverse")
    add("--outputs", type=_names, metavar="NAME,...", help="only these written buffers have a cotangent")
    add("--overwrite", action="store_true", help="store the gradients of inputs, instead of adding to them")
    add("--block", type=_extents, metavar="SIZE", help="serve only this shape of block, such as 256 or 16x16")
    add("--alias", action="append", default=[], metavar="A=B", help="these two pointers will be given one buffer")
    add("--checkpoints", type=int, metavar="COUNT", help="the most states of each loop that a thread keeps")
    add("--memory-budget", type=int, metavar="BYTES", help="the most that the checkpoints of host loops take")
    add("-o", dest="output", metavar="FILE", help="write there, instead of to standard output")
    add("--depfile", metavar="FILE", help="list the files that were read there, as a rule for make")


def _listing_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--stage", choices=list(_core.Stage.__members__), default="host", help="how far to compile (default: host)")
    add("--mode", choices=list(_core.Mode.__members__), help="default: reverse with --wrt, and primal without")


@dataclass(frozen=True)
class _Command:
    name: str
    action: Callable[[argparse.Namespace], int]
    summary: str
    example: str
    options: Sequence[Callable[[argparse.ArgumentParser], None]]


_CALL = "scale.cu --entry scale --grid 4 --block 256 x=randn:1000 y=zeros:1000 a=2 n=1000"
_COMMANDS = [
    _Command(
        "list",
        _commands.list_entries,
        "list a file's entries, and whether each can be differentiated",
        "norm.cu -I include",
        [_source_options, _entries_option, _json_option],
    ),
    _Command(
        "run",
        _commands.run,
        "run an entry, and sum up the arrays that it changed",
        f"{_CALL} --save results",
        [_call_options, _save_option, _json_option],
    ),
    _Command(
        "check",
        _commands.check,
        "look for races, divergent barriers and bad accesses; with --wrt, in the derivatives too",
        _CALL,
        [_call_options, _wrt_option, _non_finite_option, _json_option],
    ),
    _Command(
        "gradcheck",
        _commands.gradcheck,
        "compare derivatives with central differences, or a hand-written backward pass with them",
        "norm.cu --entry rms_norm --grid ROWS --block 128 x=ROWSxCOLS gamma=0.5..2:COLS out=ROWSxCOLS cols=COLS",
        [_gradcheck_options, _wrt_option, _json_option],
    ),
    _Command(
        "grad",
        _commands.grad,
        "write a kernel's derivative as self-contained CUDA source",
        "norm.cu --entry layer_norm --wrt x,gamma -o norm_grad.cu",
        [_source_options, _entry_option, _wrt_option, _emit_options],
    ),
    _Command(
        "explain",
        _commands.explain,
        "show how a kernel or its gradient would run",
        f"{_CALL} --wrt x,a",
        [_call_options, _wrt_option, _json_option],
    ),
    _Command(
        "ir",
        _commands.show_ir,
        "print a kernel or its derivative at one stage of compilation; arguments are optional",
        "scale.cu --entry scale --wrt x --stage assembly --block 128",
        [_call_options, _wrt_option, _listing_options],
    ),
    _Command("doctor", _commands.doctor, "check this installation", "--json", [_json_option]),
]


class _PrintCmakeDir(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        folder = Path(__file__).parent / "lib/cmake/unweave"
        if not folder.is_dir():
            parser.error("this build of unweave has no CMake package; install the wheel")
        print(folder)
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="unweave",
        description="A differentiating compiler for CUDA C++.",
        epilog=f"example:\n  unweave run {_CALL}\n\n"
        "exit status: 0 fine, 1 findings or a failed check, 2 bad input, 3 a bug in unweave",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"unweave {_core.version}")
    parser.add_argument("--cmake-dir", action=_PrintCmakeDir, nargs=0, help="show the folder of the CMake package")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        values = f"{_cli_values.HELP}\n\n" if _call_options in command.options else ""
        if _gradcheck_options in command.options:
            values = f"{_cli_values.HELP}\n{_cli_values.SIZES_HELP}\n\n"
        subparser = commands.add_parser(
            command.name,
            help=command.summary,
            description=f"{command.summary[0].upper()}{command.summary[1:]}.",
            epilog=f"{values}example:\n  unweave {command.name} {command.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(action=command.action)
        for add_options in command.options:
            add_options(subparser)
    return parser


def execute(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    parser = _parser()
    # argparse leaves over the name=value arguments that follow an option.
    options, rest = parser.parse_known_args(argv)
    if unknown := [text for text in rest if text.startswith("-") or "arguments" not in options]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.arguments = [*getattr(options, "arguments", ()), *rest]
    try:
        status: int = options.action(options)
    except (Error, OSError) as error:
        message = str(error)
        print(message if "error: " in message else f"unweave: error: {message}", file=sys.stderr)
        return INTERNAL_ERROR if isinstance(error, InternalError) else BAD_INPUT
    return status


def main() -> int:
    # As for any other command: Ctrl-C ends it even inside a kernel, and so does a closed pipe, without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return execute(sys.argv[1:])
