"""A classifier as one ONNX or LiteRT file."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import tensorflow as tf

from metashot.classifier.export.serving import answer, class_names, holder_of_weights
from metashot.classifier.export.targets import MAKER
from metashot.classifier.fit.fitted import Fitted
from metashot.utils.errors import UserError
from metashot.utils.flags import Flag
from metashot.version import __version__

_OPSET = 17
_ONE_IMAGE = tf.TensorSpec([1, None, None, 3], tf.uint8, "images")


@contextmanager
def converting(fitted: Fitted, flag: Flag) -> Iterator[None]:
    fitted.model.check_can_be_exported()
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # of deprecations, and advice for those who convert by hand
    try:
        with redirect_stdout(StringIO()):
            yield
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        raise UserError(
            f"{flag}: the converter could not write its temporary files in {tempfile.gettempdir()} ({error}). Free "
            "some disk space there, or set TMPDIR to another folder."
        ) from None
    except Exception as error:  # the converters raise many kinds
        raise UserError(
            f"{flag}: {fitted.model} cannot be converted ({' '.join(str(error).split())[:300]}). "
            f"Export a SavedModel, which takes every model; or give a run as {Flag('backbone')}."
        ) from None
    finally:
        logging.disable(disabled)


def _for_each_image(model: Any) -> None:
    """Wraps the graph of one image in a loop, so that a batch takes no more memory than an image."""
    from onnx import helper

    def batched(value: Any, name: str, sizes: list[Any]) -> Any:
        return helper.make_tensor_value_info(name, value.type.tensor_type.elem_type, ["n", *sizes])

    body = model.graph
    inputs = [batched(body.input[0], "images", ["height", "width", 3])]
    outputs = [
        batched(value, value.name.removeprefix("one_"), [size.dim_value for size in value.type.tensor_type.shape.dim])
        for value in body.output
    ]
    # ONNX Runtime would keep two copies of weights that lie inside the loop.
    weights = [
        body.initializer.pop(n) for n in reversed(range(len(body.initializer))) if len(body.initializer[n].dims) > 1
    ]
    loop = helper.make_node("Scan", ["images"], [value.name for value in outputs], body=body, num_scan_inputs=1)
    model.graph.CopyFrom(helper.make_graph([loop], MAKER, inputs, outputs, weights))


def _with_8_bit_weights(model: Any) -> Any:
    """Rounds the weights to 8 bits.

    ONNX Runtime also rounds the input of each such layer, by its range in the image at hand.
    """
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    shapes = {weight.name: weight.dims for weight in model.graph.initializer}

    def stays_whole(node: Any) -> bool:
        """Picks depthwise kernels and a head's weights, which have a task's axis. They are too few to round."""
        shape = shapes.get(node.input[1], ())
        return len(shape) == 3 or (len(shape) == 4 and shape[1] == 1)

    kinds = ["MatMul", "Conv"]
    whole = [node.name for node in model.graph.node if node.op_type in kinds and stays_whole(node)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        quantize_dynamic(model, path, kinds, per_channel=True, weight_type=QuantType.QUInt8, nodes_to_exclude=whole)
        return onnx.load(path)


def as_onnx(fitted: Fitted, int8: bool = False) -> bytes:
    import onnx
    import tf2onnx
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    names: list[str] = []

    def of_one(image: tf.Tensor) -> list[tf.Tensor]:
        answers = answer(fitted, image)
        names[:] = answers
        return [tensor[0] for tensor in answers.values()]

    with converting(fitted, Flag("onnx")):
        function = tf.function(of_one, autograph=False).get_concrete_function(tf.TensorSpec([None, None, 3], tf.uint8))
        # Frozen here, since tf2onnx takes the tensors that a function has captured for inputs.
        frozen = convert_variables_to_constants_v2(function, lower_control_flow=False, aggressive_inlining=True)
        inputs, outputs = ([tensor.name for tensor in ends] for ends in (frozen.inputs, frozen.outputs))
        model, _ = tf2onnx.convert.from_graph_def(frozen.graph.as_graph_def(), MAKER, inputs, outputs, _OPSET)
        for value, name in zip(model.graph.output, names, strict=True):
            model.graph.node.append(onnx.helper.make_node("Identity", [value.name], [f"one_{name}"]))
            value.name = f"one_{name}"
        model = _with_8_bit_weights(model) if int8 else model
        _for_each_image(model)
        model.producer_name, model.producer_version = MAKER, __version__
        metadata = {"classes": class_names(fitted)} | (
            {"threshold": fitted.rejection.threshold} if fitted.rejection else {}
        )
        metadata |= {"min_probability": fitted.min_probability} if fitted.min_probability else {}
        onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
        content = model.SerializeToString()
        onnx.checker.check_model(content)  # tf2onnx only logs an operation that it lacks
    return content


def to_litert(fitted: Fitted, serve: Callable[[tf.Tensor], Any], images: tf.TensorSpec, int8: bool = False) -> bytes:
    function = tf.function(serve, autograph=False).get_concrete_function(images)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], holder_of_weights(fitted))
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    return converter.convert()


def as_tflite(fitted: Fitted, int8: bool = False) -> bytes:
    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.name_scope(MAKER):
            return answer(fitted, tf.squeeze(images, 0)) | {"classes": tf.constant([class_names(fitted)])}

    with converting(fitted, Flag("tflite")):
        return to_litert(fitted, serve, _ONE_IMAGE, int8)
