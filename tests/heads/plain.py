"""Each head for one task in NumPy, as its authors describe it, and with classes of uneven shots weighed alike.

`s` is the support, `y` one-hot, `x` the queries.
"""

import numpy as np
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from metashot.heads.baseline_plus import start_and_batches


def means(s, y):
    return y.T @ s / y.sum(0)[:, None]


def weights_of_rows(y):
    return y @ (len(y) / y.shape[1] / y.sum(0))


def distances(x, centres):
    return cdist(x, centres, "sqeuclidean")


def cl2n(base, *rows):
    return [normalize(part - base.mean((0, 1))) for part in rows]


def centroid(s, y, x, base):
    s, x = cl2n(base, s, x)
    return x @ normalize(means(s, y)).T


def simpleshot(s, y, x, base):
    s, x = cl2n(base, s, x)
    return -distances(x, means(s, y))


def regression(s, y, x):
    return (
        LogisticRegression(tol=1e-10, max_iter=10_000, class_weight="balanced").fit(s, y.argmax(1)).decision_function(x)
    )


def logistic(s, y, x, base):
    return regression(normalize(s), y, normalize(x))


def ridge(s, y, x, base):
    s, x = (np.c_[rows, np.ones(len(rows))] for rows in (s, x))
    weighted = s.T * weights_of_rows(y)
    return x @ np.linalg.solve(weighted @ s + 50 * len(s) * np.eye(s.shape[1]), weighted @ y)


def slope(loss, weights):
    steps = 1e-6 * np.eye(weights.size).reshape(-1, *weights.shape)
    return np.reshape([(loss(weights + step) - loss(weights - step)) / 2e-6 for step in steps], weights.shape)


def cross_entropy(logits, y):
    return -(y * np.log(softmax(logits, 1))).sum(1).mean()


def baseline_plus(s, y, x, base, epochs):
    def logits(rows, weights):
        return 2 * weights[:, -1] * (normalize(rows) @ (weights[:, :-1].T / np.linalg.norm(weights[:, :-1], axis=1)))

    y = y * weights_of_rows(y)[:, None]
    start, batches = start_and_batches(y.shape[1], s.shape[1], len(s), epochs)
    weights, moment = np.c_[start, np.linalg.norm(start, axis=1)], None
    for batch in batches:
        rows = batch[batch >= 0]
        gradient = slope(lambda w, rows=rows: cross_entropy(logits(s[rows], w), y[rows]), weights) + 1e-3 * weights
        moment = gradient if moment is None else 0.9 * moment + 0.1 * gradient
        weights = weights - 0.01 * moment
    return logits(x, weights)


def matching(s, y, x, base):
    return np.log(softmax(100 * np.maximum(normalize(x) @ normalize(s).T, 0), 1) * weights_of_rows(y) @ y + 1e-6)


def calibrated_gaussians(s, base):
    """The mean and the covariance that Distribution Calibration gives each support row."""
    for row in np.sqrt(s):
        near = base[distances(row[None], base.mean(1))[0].argsort()[:2]]
        yield (near.mean(1).sum(0) + row) / 3, np.mean([np.cov(rows.T) for rows in near], 0) + 0.21


def whitened(s, y, x, base):
    s, x = cl2n(base, s, x)
    residuals = s - y @ means(s, y)
    spread = residuals.T @ residuals / len(s)
    whitening = np.linalg.inv(sqrtm(spread / 2 + (np.trace(spread) / len(spread) / 2 or 1) * np.eye(len(spread))))
    return normalize(x @ whitening) @ normalize(means(s, y) @ whitening).T


def soft_kmeans(s, y, x, base):
    s, x = (normalize(rows - np.vstack([s, x]).mean(0)) for rows in (s, x))
    centres = means(s, y)
    for _ in range(30):
        centres = means(np.vstack([s, x]), np.vstack([y, softmax(-5 * distances(x, centres), 1)]))
    return -5 * distances(x, centres)


def rectified(s, y, x, base):
    s, x = cl2n(base, s, x)
    x = x + means(s, y).mean(0) - x.mean(0)
    rows, centres = np.vstack([s, x]), means(s, y)
    chances = softmax(10 * normalize(rows) @ normalize(centres).T, 1)
    for label in set(chances.argmax(1)):
        centres[label] = (chances[:, label, None] * rows)[chances.argmax(1) == label].mean(0)
    return x, centres


def bd_cspn(s, y, x, base):
    return -distances(*rectified(s, y, x, base))


def laplacianshot(s, y, x, base):
    x, centres = rectified(s, y, x, base)
    linked = np.eye(len(x))[distances(x, x).argsort(1)[:, 1:3]].sum(1)
    logits = -distances(x, centres)
    for _ in range(20):
        logits = -distances(x, centres) + 0.7 * linked @ softmax(logits, 1)
    return logits


def tim(s, y, x, base, steps, rate, weight=0.1, entropy=lambda p: -(p * np.log(p)).sum(-1)):
    s, x = normalize(s), normalize(x)

    def loss(centres):
        p = softmax(-7.5 * distances(x, centres), 1)
        of_support = cross_entropy(-7.5 * distances(s, centres), y * weights_of_rows(y)[:, None])
        return weight * of_support - entropy(p.mean(0)) + weight * entropy(p).mean()

    centres, mean, square = means(s, y), 0, 0
    for step in range(1, steps + 1):
        gradient = slope(loss, centres)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        centres = centres - rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return -7.5 * distances(x, centres)


def alpha_tim(s, y, x, base, steps, rate):
    shot = len(s) / y.shape[1]
    alpha = 2 if shot == 1 else 5 if shot < 5 else 7
    return tim(s, y, x, base, steps, rate, 1, lambda p: (1 - (p**alpha).sum(-1)) / (alpha - 1))


def pt_map(s, y, x, base):
    s, x = (normalize(rows - rows.mean(0)) for rows in (normalize(np.sqrt(part + 1e-6)) for part in (s, x)))

    def assigned(centres):
        plan = np.exp(-10 * distances(x, centres))
        for _ in range(1000):
            before = plan.sum(1, keepdims=True)
            plan = plan / before
            plan = plan * len(x) / len(centres) / plan.sum(0)
            if np.abs(plan.sum(1, keepdims=True) - before).max() < 1e-6:
                break
        return plan

    centres = means(s, y)
    for _ in range(20):
        centres += 0.2 * (means(np.vstack([s, x]), np.vstack([y, assigned(centres)])) - centres)
    return np.log(assigned(centres))


NAMES = np.linalg.qr(np.random.default_rng(0).random((8, 3)))[0].T  # three unit vectors


def _cosines_to_names(rows):
    return rows @ NAMES.T / np.linalg.norm(rows, axis=1, keepdims=True)


def _balancing(y):
    return y @ (len(y) / y.shape[1] / y.sum(0))


def zero_shot(s, y, x, base):
    return _cosines_to_names(x)


def tip_adapter(s, y, x, base):
    affinity = x @ s.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(s, axis=1))
    return 100 * _cosines_to_names(x) + np.exp(5.5 * (affinity - 1)) * _balancing(y) @ y


def named_centroid(s, y, x, base):
    weights = _balancing(y)
    offsets = np.average(_cosines_to_names(s), 0, weights) / 2
    candidates = np.arange(0, 161, 10)
    fits = [weights @ np.sum(y * log_softmax(one * (_cosines_to_names(s) - offsets), 1), 1) for one in candidates]
    photos = whitened(s, y, x, s[None])
    return 9 * (len(s) / 3) ** 0.75 * photos + softmax(fits) @ candidates * (_cosines_to_names(x) - offsets)
