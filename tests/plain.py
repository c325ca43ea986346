"""AML's network and meta-gradient, written as the method describes them. The tuned forms must equal these."""

import tensorflow as tf


def max_pool(x):
    """Of equal values the first gets the gradient, at every order and under XLA."""
    even = x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2]
    rows = tf.maximum(even[:, :, 0::2], even[:, :, 1::2])
    return tf.maximum(rows[:, 0::2], rows[:, 1::2])


def network(weights, images, downsample="pool"):
    """`weights` are by name; the names say which optional parts there are."""
    pool = downsample != "stride"
    x = tf.cast(images, weights["network/classifier/bias"].dtype) / 255
    for block in (f"network/convnet/block{number}" for number in range(1, 5)):
        x = tf.nn.conv2d(x, weights[f"{block}/kernel"], 1 if pool else 2, "SAME")
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        x = tf.nn.batch_normalization(x, mean, variance, weights[f"{block}/offset"], weights.get(f"{block}/gain"), 1e-3)
        x = tf.nn.relu(x)
        if downsample == "padded_pool":
            x = tf.pad(x, [[0, 0], [0, x.shape[1] % 2], [0, x.shape[2] % 2], [0, 0]])
        x = max_pool(x) if pool else x

    def dense(name, x):
        return x @ weights[f"network/{name}/kernel"] + weights[f"network/{name}/bias"]

    if "network/gate/bias" in weights:
        x *= tf.sigmoid(dense("gate", tf.reduce_mean(x, [1, 2])))[:, None, None]
    if "network/pointwise/bias" in weights:
        x = tf.nn.relu(dense("pointwise", x))
    return dense("classifier", tf.reshape(x, [len(x), -1]) if pool else tf.reduce_mean(x, [1, 2]))


def adapt(variables, task, settings, steps):
    weights = {name: value for name, value in variables.items() if name.startswith("network/")}
    for _ in range(steps):
        adapted = {name: value for name, value in weights.items() if not name.endswith("offset")}
        with tf.GradientTape() as tape:
            tape.watch(adapted)
            loss = _loss(weights, task.support, task.support_labels, settings)
        for name, gradient in tape.gradient(loss, adapted).items():
            rate = variables.get("rates/" + name.replace("/", "."), settings.inner_rate)
            weights[name] = weights[name] - rate * (tf.stop_gradient(gradient) if settings.first_order else gradient)
    return weights


def _loss(weights, images, labels, settings):
    logits = network(weights, images, settings.downsample)
    return -tf.reduce_sum(tf.gather(tf.nn.log_softmax(logits), labels, batch_dims=1)) / settings.shot


def meta_gradient(variables, task, settings):
    with tf.GradientTape() as tape:
        tape.watch(variables)
        loss = _loss(adapt(variables, task, settings, settings.inner_steps), task.query, task.query_labels, settings)
        for name, value in variables.items():
            if name.startswith("network/") and not name.endswith("offset"):
                loss += settings.l1 * tf.reduce_sum(tf.abs(value)) + settings.l2 * tf.reduce_sum(value**2)
    return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, list(variables.values()))]
