"""A Keras model with the weights that a run begins with."""

from metashot.data.spec import DataSpec
from metashot.inputs.loading import load_inputs
from metashot.models.ops.products import precision
from metashot.presets.settings import Settings
from metashot.runs.keras_model import FewShotModel, new_model
from metashot.training.train import new_run
from metashot.training.warm_start import warm_start


@precision("float32")
def first_model(name: str, settings: Settings, spec: DataSpec) -> FewShotModel:
    inputs = load_inputs(settings, spec)
    train = inputs.rows(inputs.files.split("train"))
    model = new_model(name, settings, train.rows.shape[1:], inputs.backbone, str(spec.root))
    model.learner.calibrate(train)
    if settings.start_from:
        warm_start(new_run(inputs, name, settings), model.learner)
    return model
