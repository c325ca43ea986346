"""Random changes to training images, as a pure function of a key, in operations that XLA compiles for any device."""

from dataclasses import dataclass

import tensorflow as tf

from metashot.models.noise import fork, uniform

_MOST_STRETCH = 4 / 3  # of a crop's aspect ratio
_LUMA = (0.299, 0.587, 0.114)


def _grey(pixels: tf.Tensor) -> tf.Tensor:
    if pixels.shape[2] == 1:
        return pixels
    return sum(weight * pixels[:, :, channel, None] for channel, weight in enumerate(_LUMA))


def _interpolation(centres: tf.Tensor, spacing: tf.Tensor, side: int) -> tf.Tensor:
    """Builds the bilinear weights [B,n,out,side] of samples at `centres` [B,n,out]. Shrinking widens the filter."""
    distances = tf.abs(tf.range(side, dtype=tf.float32) + 0.5 - centres[..., None])
    weights = tf.nn.relu(1 - distances / tf.maximum(spacing, 1)[..., None, None])
    return weights / tf.reduce_sum(weights, -1, keepdims=True)


@dataclass(frozen=True)
class Augmentation:
    """Crops, shifts and mirrors each image, and then changes its colours."""

    shift: int = 0  # the most pixels, along each axis
    flip: bool = False
    crop_area: float = 0.0  # the least share of the area that a crop keeps; 0 takes no crop
    jitter: float = 0.0  # the most by which brightness, contrast and saturation change
    crop_size: int = 0  # the side to which a crop is resized; 0: the image's own

    def __call__(self, images: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """Changes uint8 images [B,n,side,side,channels]. Each of the keys [B,2] decides for its n images."""
        if self == Augmentation():
            return images
        if tf.executing_eagerly():  # a single pass is over before it could be compiled
            return self._augment(images, key)
        return tf.function(self._augment, jit_compile=True, autograph=False)(images, key)

    def _augment(self, images: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        pixels = tf.cast(tf.transpose(images, [0, 1, 4, 2, 3]), tf.float32)  # channels first is twice as fast
        if self.shift or self.flip or self.crop_area:
            pixels = self._resample(pixels, key)
        if self.jitter:
            pixels = self._change_colours(pixels, key)
        return tf.transpose(tf.cast(pixels + 0.5, tf.uint8), [0, 1, 3, 4, 2])

    def _resample(self, pixels: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """Takes the crop, the shift and the mirror together, by one matrix for each axis."""
        count = pixels.shape[:2]
        side = pixels.shape[-1]
        area = 1 - uniform(fork(key, "area"), count) * (1 - (self.crop_area or 1))
        stretch = (_MOST_STRETCH if self.crop_area else 1.0) ** (2 * uniform(fork(key, "stretch"), count) - 1)
        rows = self._along_axis(tf.sqrt(area / stretch), side, fork(key, "rows"))
        columns = self._along_axis(tf.sqrt(area * stretch), side, fork(key, "columns"))
        if self.flip:
            is_mirrored = uniform(fork(key, "flip"), count) < 0.5
            columns = tf.where(is_mirrored[..., None, None], tf.reverse(columns, [2]), columns)
        return rows[:, :, None] @ tf.einsum("bnchw,bnxw->bnchx", pixels, columns)

    def _along_axis(self, share: tf.Tensor, side: int, key: tf.Tensor) -> tf.Tensor:
        """Builds the weights [B,n,out,side] that keep this `share` [B,n] of an axis, at a random place."""
        size = self.crop_size or side
        length = side * tf.minimum(share, 1)
        spacing = length / size
        start = uniform(fork(key, "start"), share.shape) * (side - length)
        centres = start[..., None] + (tf.range(size, dtype=tf.float32) + 0.5) * spacing[..., None]
        if self.shift:
            offset = tf.floor(uniform(fork(key, "shift"), share.shape) * (2 * self.shift + 1)) - self.shift
            # What lies past an edge is reflected there.
            centres = side - 1 - tf.abs(side - 1 - tf.abs(centres + offset[..., None] - 0.5)) + 0.5
            centres = tf.maximum(centres, 0.5)  # after a shift by more than the whole side
        return _interpolation(centres, spacing, side)

    def _change_colours(self, pixels: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        def away_from(neutral: tf.Tensor | float, pixels: tf.Tensor, name: str) -> tf.Tensor:
            factor = 1 + self.jitter * (2 * uniform(fork(key, name), [*pixels.shape[:2], 1, 1, 1]) - 1)
            return tf.clip_by_value(neutral + factor * (pixels - neutral), 0, 255)

        pixels = away_from(0.0, pixels, "brightness")
        pixels = away_from(tf.reduce_mean(_grey(pixels), [3, 4], keepdims=True), pixels, "contrast")
        return away_from(_grey(pixels), pixels, "saturation")


def quarter_turned(images: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Turns half of the images [B,side,side,channels] anticlockwise. Returns them, and each one's turns, 0 to 3."""
    sixths = tf.cast(6 * uniform(fork(key, "turns"), images.shape[:1]), tf.int32)
    turns = tf.maximum(sixths - 2, 0)
    by_image = turns[:, None, None, None]
    images = tf.where(by_image % 2 == 1, tf.reverse(tf.transpose(images, [0, 2, 1, 3]), [1]), images)
    return tf.where(by_image >= 2, tf.reverse(images, [1, 2]), images), turns
