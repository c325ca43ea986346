"""Networks that turn images into features: a stored one, one from the hub, or a user's Keras model."""
