"""Labels photos with one exported model and its runtime alone, and prints a line of JSON for each.

python serve_photos.py MODEL PHOTO...
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps


def labeller(path: str) -> Callable[[np.ndarray], str]:
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda images: session.run(["label"], {"images": images})[0][0]
    if path.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter

        run = Interpreter(path, num_threads=2).get_signature_runner()
        return lambda images: run(images=images)["label"][0].decode()
    import tensorflow as tf

    model = tf.saved_model.load(path)
    return lambda images: model(images)["label"][0].numpy().decode()


if __name__ == "__main__":
    label = labeller(sys.argv[1])
    for photo in sys.argv[2:]:
        found = label(np.asarray(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))[None])
        with open("/proc/self/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        print(json.dumps({"label": found, "at": time.time(), "peak_mb": peak * 1024 / 1e6}))
