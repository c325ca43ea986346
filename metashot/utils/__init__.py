"""Files, outputs, errors and text. Nothing here knows of few-shot learning."""
