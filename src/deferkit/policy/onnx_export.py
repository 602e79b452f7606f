"""A policy as an ONNX file, which runs without Python, torch or deferkit."""

import importlib.util
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.files import atomic_path
from deferkit.policy.policy import Policy
from deferkit.policy.raw_columns import UNKNOWN, Column, OnColumns, unreadable
from deferkit.policy.torch_export import DESCRIPTION_FILE, PolicyModule, description, traced
from deferkit.preprocessing.tables.column_encoders import NumberEncoder
from deferkit.sheets.sheet import listed

_CASES_CHECKED = 64
_ML_DOMAIN, _ML_VERSION = "ai.onnx.ml", 2


def export_onnx(policy: Policy, path: Path) -> str:
    """Returns what the file takes, in words. Nothing is written unless onnxruntime agrees."""
    # Otherwise onnxruntime sends usage data to its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    require(
        all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))),
        "ONNX export needs an extra. In deferkit's checkout, run: pip install '.[onnx]'",
    )
    require(
        policy.estimator is None,
        "This router holds an estimator of yours, which deferkit cannot turn into ONNX. Give its "
        "probabilities to fit as columns, and export that router.",
    )
    module: nn.Module = PolicyModule(policy)
    table, generator = policy.table, torch.Generator().manual_seed(0)
    columns, shape = [Column("inputs")], policy.task.input_shape
    takes = f"'inputs', float32 in the shape (cases, {', '.join(map(str, shape))})"
    if table is not None and not unreadable(table.codings):
        module = OnColumns(table.codings, module)
        columns = module.columns
        numbers = {c.column: c for c in table.codings if isinstance(c, NumberEncoder)}
        examples = tuple(_example(each, numbers.get(each.name), generator) for each in columns)
        kinds = [f"{c.name} ({'double' if c.places is None else 'string'})" for c in columns]
        takes = f"a vector for each column: {listed(kinds)}"
    else:
        examples = (torch.rand(_CASES_CHECKED, *shape, generator=generator),)
        if table is not None:
            takes += (
                ". It cannot take raw columns, since dates and free text need deferkit's readers "
                f"({listed(unreadable(table.codings))}). Deferrer.transform_inputs makes the inputs"
            )
    program, expected = traced(module, examples), module(*examples)
    model = _converted(program, [*expected], len(columns))
    _name_the_inputs(model, columns)
    model.metadata_props.add(key=DESCRIPTION_FILE, value=description(policy))
    content = model.SerializeToString()
    _check(content, columns, examples, expected)
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
    return takes


def _example(column: Column, encoder: NumberEncoder | None, generator: torch.Generator) -> Tensor:
    if column.places is not None:
        return torch.randint(
            max(column.places.values()) + 1, (_CASES_CHECKED,), generator=generator
        )
    values = torch.rand(_CASES_CHECKED, generator=generator, dtype=torch.float64)
    return values if encoder is None else encoder.centre + encoder.scale * (4 * values - 2)


def _converted(program: torch.export.ExportedProgram, outputs: list[str], inputs: int) -> Any:
    # The exporter knows only the plain sort. In ONNX that is stable as well.
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.sort.stable):
        node.target = torch.ops.aten.sort.default
        node.args, node.kwargs = (node.args[0], 0, True), {}
    program.graph_module.recompile()
    # The exporter reports on operators that no policy uses.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = [f"deferkit/input{number}" for number in range(inputs)]
    try:
        with warnings.catch_warnings(action="ignore"):
            found = torch.onnx.export(
                program, input_names=names, output_names=outputs, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        reason = reason_of(error.__cause__ or error)
        raise UserError(f"ONNX cannot hold this policy ({reason}). Export it as .pt2.") from error
    assert found is not None
    return found.model_proto


def _name_the_inputs(model: Any, columns: list[Column]) -> None:
    """Each input gets its column's name, and a text column the step that looks its cells up."""
    from onnx import TensorProto, helper

    graph, wanted = model.graph, {column.name for column in columns}
    outputs = {output.name for output in graph.output}
    # A column may be called `prediction` or `gain`, and a graph has one value of each name.
    taken = {name: f"routed/{name}" if name in outputs else f"deferkit/{name}" for name in wanted}
    for value in (*graph.output, *graph.value_info, *graph.initializer):
        value.name = taken.get(value.name, value.name)
    for node in graph.node:
        node.input[:], node.output[:] = (
            [taken.get(n, n) for n in names] for names in (node.input, node.output)
        )
        # The exporter notes the source file of each step.
        del node.metadata_props[:]
    for given, (name, places) in zip(graph.input, columns, strict=True):
        step = helper.make_node("Identity", [name], [given.name])
        if places is not None:
            lookup = {"keys_strings": [*places], "values_int64s": [*places.values()]}
            step = helper.make_node(
                "LabelEncoder",
                [name],
                [given.name],
                domain=_ML_DOMAIN,
                default_int64=UNKNOWN,
                **lookup,
            )
            given.type.tensor_type.elem_type = TensorProto.STRING
        graph.node.insert(0, step)
        given.name = name
    model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_VERSION))


def _check(
    content: bytes, columns: list[Column], examples: tuple[Tensor, ...], expected: dict[str, Tensor]
) -> None:
    import onnxruntime

    feed = {}
    for (name, places), example in zip(columns, examples, strict=True):
        texts = {place: text for text, place in (places or {}).items()}
        feed[name] = np.array([texts[n] for n in example.tolist()]) if places else example.numpy()
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        found = dict(zip(expected, session.run(None, feed), strict=True))
    except Exception as error:  # onnxruntime's errors share no other base
        raise UserError(
            f"onnxruntime cannot run this policy ({reason_of(error)}). Export it as .pt2."
        ) from error
    require(
        all(
            np.allclose(found[name], expected[name], rtol=1e-3, atol=1e-3)
            for name in ("gain", "model_confidence")
        ),
        "onnxruntime gives other results for this policy than torch does. Export it as .pt2.",
    )
