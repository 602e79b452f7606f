"""`deferkit export RUN -o FILE`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from deferkit.cli.run_arguments import check_output, parsed, parser_for


def run(arguments: Sequence[str]) -> int:
    parser = parser_for("export", "Write a run's policy as a standalone torch.export program.")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a .pt2")
    options = parsed(parser, arguments)
    check_output(options.output, options.run)

    from deferkit.policy.exporting import export
    from deferkit.policy.routing import policy_at, table_features

    policy = policy_at(options.run, trusted=options.trust)
    features = table_features(policy)
    export(policy, options.output, [asdict(feature) for feature in features] if features else None)
    shape = ", ".join(map(str, policy.task.input_shape))
    print(f"Written to {options.output}. It takes a float32 tensor of shape (cases, {shape}).")
    return 0
