"""One update of a learner's weights. `train.py` and Keras's `fit` both take it from here."""
