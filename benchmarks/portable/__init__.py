"""The compiled training step on a machine that has JAX and no TensorFlow: `export`, `runner`, `adopt`."""
