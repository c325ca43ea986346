"""The presets as TOML files, their reader, and the types and limits of settings. None needs TensorFlow."""
