"""Finding the codec for a value or for a name in a file."""

from functools import cache

import numpy as np

from steadfact.io.codecs.base import Codec
from steadfact.io.codecs.distributions import DISTRIBUTION_CODEC, is_restorable_distribution
from steadfact.io.codecs.pandas_objects import PANDAS_CODECS
from steadfact.io.codecs.scalars import SCALAR_CODECS, UFUNC_CODEC

CODECS_BY_NAME = {
    codec.name: codec for codec in (*SCALAR_CODECS, *PANDAS_CODECS, UFUNC_CODEC, DISTRIBUTION_CODEC)
}


@cache
def _find_codec_by_class(value_class: type) -> Codec | None:
    codecs = (*SCALAR_CODECS, *PANDAS_CODECS)
    return next((codec for codec in codecs if issubclass(value_class, codec.value_type)), None)


def find_codec(value: object) -> Codec | None:
    if isinstance(value, np.ufunc):
        return UFUNC_CODEC if vars(np).get(value.__name__) is value else None
    if is_restorable_distribution(value):
        return DISTRIBUTION_CODEC
    value_class: type = type(value)
    return _find_codec_by_class(value_class)
