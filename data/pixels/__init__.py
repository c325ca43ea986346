"""From files to pixels: decoding, and the cache of decoded data sets."""
