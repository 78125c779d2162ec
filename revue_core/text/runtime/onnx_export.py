"""Export a torch text model to ONNX with int8 weights.

Layers are quantised in torch, before the export. ONNX Runtime's own quantiser holds several
fp32 copies of the model, which for the sentiment model exceeds the peak memory of a whole run.

Buffer names become initialiser names in the graph, whose digest determines whether two markets
share an embedding space. So renaming a buffer makes new exports incompatible with stored ones.
"""

import io
import warnings
from typing import Any

import torch

from revue_core.common.threads import map_in_threads
from revue_core.text.runtime.torch_models import TorchTextModel

# Seven bits: on processors without VNNI, sums of products of 8-bit values overflow.
MAX_QUANTISED_WEIGHT = 63
MAX_QUANTISED_EMBEDDING = 127
MAX_QUANTISED_INPUT = 127
INPUT_ZERO_POINT = 128  # The fast kernels take unsigned inputs.
QUANTISATION_BLOCK_ROWS = 8192
# Smaller tables, such as position embeddings, stay in fp32.
MAX_FP32_EMBEDDING_ROWS = 8192
CALIBRATION_TEXT = (
    "we had a lovely stay in this quiet flat but the kitchen was not very clean "
    "and the host never answered 2 of our messages"
)


def export_int8(model: TorchTextModel) -> bytes:
    """Serialise `model` as an int8 ONNX graph. It is modified in place, and cannot run again."""
    token_ids = torch.tensor([model.tokenizer.encode(CALIBRATION_TEXT).ids])
    _quantise_layers(model, token_ids)
    dynamic_axes = {0: "texts", 1: "tokens"} if model.exports_batch_axis else {1: "tokens"}
    # Copy the small unquantised tensors, which would keep the whole fp32 file memory-mapped.
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The tracer warns about every Python `if`.
        torch.onnx.export(
            model,
            (token_ids,),
            graph,  # type: ignore[arg-type]
            input_names=["token_ids"],
            dynamic_axes={"token_ids": dynamic_axes},
            opset_version=20,  # The first with a GELU operator.
            dynamo=False,
        )
    return graph.getvalue()


def _quantise_layers(model: TorchTextModel, token_ids: torch.Tensor) -> None:
    previous_thread_count = torch.get_num_threads()
    # The last bits of a sum depend on the thread count, and the export must be deterministic.
    torch.set_num_threads(1)
    try:
        calibration_inputs = _record_linear_inputs(model, token_ids)
        linear_class = _PerTokenInt8Linear if model.exports_batch_axis else _Int8Linear
        layers = dict(model.named_modules())

        def quantise_layer(name: str) -> None:
            layer = layers[name]
            if isinstance(layer, torch.nn.Linear) and layer in calibration_inputs:
                model.set_submodule(name, linear_class(layer, calibration_inputs.pop(layer)))
            elif (
                type(layer) is torch.nn.Embedding and layer.num_embeddings > MAX_FP32_EMBEDDING_ROWS
            ):
                model.set_submodule(name, _Int8Embedding(layer))

        map_in_threads(quantise_layer, list(layers))
    finally:
        torch.set_num_threads(previous_thread_count)


def _record_linear_inputs(
    model: TorchTextModel, token_ids: torch.Tensor
) -> dict[torch.nn.Module, torch.Tensor]:
    """Return the input rows of each linear layer that a forward pass on `token_ids` calls."""
    inputs: dict[torch.nn.Module, torch.Tensor] = {}

    def record_input(layer: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        inputs[layer] = arguments[0].flatten(0, -2)

    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    hooks = [layer.register_forward_pre_hook(record_input) for layer in layers]
    model(token_ids)
    for hook in hooks:
        hook.remove()
    return inputs


def _quantise_rows(weight: torch.Tensor, max_value: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Quantise symmetrically per row. Return int8 rows within ±`max_value`, and their scales."""
    quantised_blocks = []
    scale_blocks = []
    for block in weight.split(QUANTISATION_BLOCK_ROWS):
        max_magnitudes = torch.maximum(block.amax(1, keepdim=True), -block.amin(1, keepdim=True))
        scales = max_magnitudes.clamp(min=1e-12) / max_value
        quantised_blocks.append((block / scales).round_().to(torch.int8))
        scale_blocks.append(scales)
    return torch.cat(quantised_blocks), torch.cat(scale_blocks)


class _Int8Embedding(torch.nn.Module):
    def __init__(self, layer: torch.nn.Embedding) -> None:
        super().__init__()
        rows, scales = _quantise_rows(layer.weight, MAX_QUANTISED_EMBEDDING)
        self.rows = torch.nn.Buffer(rows)
        self.scales = torch.nn.Buffer(scales)

    def forward(self, token_ids: torch.Tensor) -> torch.Tensor:
        return self.rows[token_ids].float() * self.scales[token_ids]


class _Int8Linear(torch.nn.Module):
    """A linear layer with int8 weights, whose inputs are quantised dynamically with one scale.

    Attributes:
        shrink: The per-channel SmoothQuant factors that multiply the inputs.
        columns: The transposed int8 weight matrix.
        scales: The scale of each output channel.
    """

    def __init__(self, layer: torch.nn.Linear, calibration_inputs: torch.Tensor) -> None:
        super().__init__()
        # All input channels share one scale, and a few are outliers. SmoothQuant moves part of
        # their magnitude into the weights, which leaves a finer resolution for the others.
        max_magnitudes = calibration_inputs.abs().amax(0).clamp(min=1e-3)
        smoothing = (max_magnitudes / max_magnitudes.median()).clamp(min=1).sqrt()
        weight, scales = _quantise_rows(layer.weight * smoothing, MAX_QUANTISED_WEIGHT)
        self.shrink = torch.nn.Buffer(1 / smoothing)
        self.columns = torch.nn.Buffer(weight.T.contiguous())
        self.scales = torch.nn.Buffer(scales.flatten())
        # Bias correction: cancel the weights' rounding error at the mean input.
        mean_input = calibration_inputs.mean(0)
        quantised_output = (weight * scales) @ (mean_input / smoothing)
        self.bias = torch.nn.Buffer(layer(mean_input) - quantised_output)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return _Int8MatMul.apply(inputs * self.shrink, self.columns, self.scales, self.bias)


class _PerTokenInt8Linear(_Int8Linear):
    """A linear layer with one input scale per token, so outputs are independent of the batch."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        input_size, output_size = map(int, self.columns.shape)
        rows = (inputs * self.shrink).reshape(-1, input_size)
        max_magnitudes = torch.maximum(rows.amax(1), -rows.amin(1))
        row_scales = max_magnitudes.clamp(min=1e-12) / MAX_QUANTISED_INPUT
        products = _PerTokenInt8MatMul.apply(rows, self.columns, self.scales, row_scales)
        outputs = products * row_scales[:, None] + self.bias
        return outputs.reshape(*inputs.shape[:-1], output_size)


class _Int8MatMul(torch.autograd.Function):
    """Exports as ONNX Runtime's fused operator. `forward` is a stub: tracing needs only shapes."""

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, *args: Any) -> torch.Tensor:
        return inputs.new_zeros(*inputs.shape[:-1], weight.shape[1])

    @staticmethod
    def symbolic(graph: Any, inputs: Any, weight: Any, scales: Any, bias: Any) -> Any:
        zero_point = _add_constant(graph, 0, torch.int8)
        output = graph.op(
            "com.microsoft::DynamicQuantizeMatMul", inputs, weight, scales, zero_point, bias
        )
        return _set_matmul_shape(output, inputs, weight)


class _PerTokenInt8MatMul(_Int8MatMul):
    """Quantises each input row by its `row_scales` entry. The caller rescales the product."""

    @staticmethod
    def symbolic(graph: Any, inputs: Any, weight: Any, scales: Any, row_scales: Any) -> Any:
        fill_value = torch.tensor([INPUT_ZERO_POINT], dtype=torch.uint8)
        zero_points = graph.op("ConstantOfShape", graph.op("Shape", row_scales), value_t=fill_value)
        quantised = graph.op("QuantizeLinear", inputs, row_scales, zero_points, axis_i=0)
        unit_scale = _add_constant(graph, 1, torch.float32)
        zero_point = _add_constant(graph, INPUT_ZERO_POINT, torch.uint8)
        output = graph.op(
            "com.microsoft::MatMulIntegerToFloat", quantised, weight, unit_scale, scales, zero_point
        )
        return _set_matmul_shape(output, inputs, weight)


def _add_constant(graph: Any, value: float, dtype: torch.dtype) -> Any:
    return graph.op("Constant", value_t=torch.tensor(value, dtype=dtype))


def _set_matmul_shape(output: Any, inputs: Any, weight: Any) -> Any:
    """Set the shape of `output`, which the exporter cannot infer for ONNX Runtime operators."""
    shape = [None] * (inputs.type().dim() - 1) + [weight.type().sizes()[1]]
    return output.setType(inputs.type().with_sizes(shape))
