"""Without a GPU: TensorFlow has a GPU kernel for every operation of the papers' presets, and they fit a small card."""

from functools import cache

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from benchmarks import gpu_plans
from metashot.execution.gpu_memory import GIB, peak_bytes
from metashot.presets.catalogue import PRESETS, PRETRAINING_PRESETS

FREE_GIB = 5.5
QUICK = ("awgim_mini_1shot", "aml_mini_1shot", "raml_mini_1shot", "raml_maml_mini_1shot", "resnet50_imagenet900")
XLA, PLAIN = {"XLA_GPU_JIT"}, {"GPU", "DEFAULT"}
NEED_NO_KERNEL = {"Placeholder", "PartitionedCall", "StatefulPartitionedCall"}


def cases(presets):
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.thorough) for name in presets]


@cache
def kernels_of(operation):
    tf.function(tf.negative, jit_compile=True)(1.0)  # XLA registers its kernels on first use
    return kernels.get_registered_kernels_for_op(operation).kernel


def accepts(kernel, node):
    for constraint in kernel.constraint:
        value = node.attr[constraint.name]
        if not {value.type, *value.list.type} - {0} <= set(constraint.allowed_values.list.type):
            return False
    return True


def without_a_kernel(graph, is_compiled):
    definition = graph.as_graph_def()
    nodes = [(node, XLA if is_compiled else PLAIN) for node in definition.node]
    for function in definition.library.function:
        devices = XLA if is_compiled or function.attr["_XlaMustCompile"].b else PLAIN
        nodes += [(node, devices) for node in function.node_def]
    return {
        node.op
        for node, devices in nodes
        if node.op not in NEED_NO_KERNEL
        and not any(kernel.device_type in devices and accepts(kernel, node) for kernel in kernels_of(node.op))
    }


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_check_finds_an_operation_or_a_type_that_a_gpu_lacks(is_compiled):
    @tf.function
    def inner(x):
        return tf.strings.length(tf.strings.as_string(x)), tf.matmul(*[tf.cast(x, tf.uint8)] * 2)

    graph = tf.function(lambda x: inner(x)).get_concrete_function(tf.ones((2, 2))).graph
    assert without_a_kernel(graph, is_compiled) >= {"StringLength", "MatMul"}


@pytest.mark.parametrize("preset", cases(gpu_plans.META_TRAINING))
def test_meta_training_and_testing_have_their_kernels_and_fit(preset):
    with gpu_plans.beside_a_card(FREE_GIB):
        job = gpu_plans.meta_training(PRESETS[preset])
        for traced in (gpu_plans.training(job), gpu_plans.testing(job)):
            assert traced.is_compiled
            assert not without_a_kernel(traced.graph, is_compiled=True)
            assert peak_bytes(traced.graph) <= FREE_GIB * GIB


@pytest.mark.parametrize("preset", cases(gpu_plans.PRETRAINING))
def test_pretraining_has_its_kernels_and_none_of_a_cpus_products(preset):
    with gpu_plans.beside_a_card(FREE_GIB):
        graph = gpu_plans.pretraining(PRETRAINING_PRESETS[preset]).graph
    assert not without_a_kernel(graph, is_compiled=False)
    products = [operation for operation in graph.get_operations() if "MatMul" in operation.type]
    assert len(products) == 3  # the output layer, and its two gradients
