"""A classifier as a SavedModel, an ONNX file or a LiteRT file."""
