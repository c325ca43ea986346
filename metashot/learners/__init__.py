"""How a model meets a task. A method is one file here, and one line in `registry`."""
