"""Zero-shot classification, as in "Learning Transferable Visual Models From Natural Language Supervision" (Radford et
al., 2021). A query gets the class whose name has the highest cosine with it. The support's images play no part.
"""

import tensorflow as tf

from metashot.heads.base import inner_products, l2_normalize
from metashot.heads.named import NamedHead


class ZeroShot(NamedHead):
    name = "zero_shot"
    gives_similarities = True
    takes_padding = True

    def adapt_with_names(self, support: tf.Tensor, labels: tf.Tensor, names: tf.Tensor) -> tf.Tensor:
        return names

    def predict(self, adapted: tf.Tensor, query: tf.Tensor) -> tf.Tensor:
        return inner_products(l2_normalize(query), adapted)
