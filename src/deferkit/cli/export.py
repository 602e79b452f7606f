"""`deferkit export RUN -o FILE`."""

from collections.abc import Sequence
from pathlib import Path

from deferkit.cli.run_arguments import add_use_flag, check_output, in_use, parsed, parser_for
from deferkit.policy.policy import Policy


def run(arguments: Sequence[str]) -> int:
    parser = parser_for("export", "Write a run's policy as a program that needs no deferkit.")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="a .pt2 for torch, or a .onnx",
    )
    add_use_flag(parser)
    options = parsed(parser, arguments)
    check_output(options.output, options.run)

    from deferkit.policy.onnx_export import export_onnx
    from deferkit.policy.torch_export import export

    policy = in_use(Policy.load(options.run, trusted=options.trust), options.use)
    if options.output.suffix.lower() == ".onnx":
        takes = export_onnx(policy, options.output)
    else:
        export(policy, options.output)
        takes = f"a float32 tensor of shape (cases, {', '.join(map(str, policy.task.input_shape))})"
    print(f"Written to {options.output}. It takes {takes}.")
    return 0
