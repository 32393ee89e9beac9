"""Running a GraphDef with NumPy. The slow tests hold these kernels to TensorFlow's."""

from graphq.runtime.tf.feeding import fed_by, fed_tensors
from graphq.runtime.tf.session import NumpySession

__all__ = ["NumpySession", "fed_by", "fed_tensors"]
