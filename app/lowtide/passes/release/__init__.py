"""Makes onnxruntime free each tensor after its last reader, with no session option to set.

By default it holds two to four times the live bytes, for two reasons:

- From the second run on it allocates one block for all tensors, beside what the first run took.
  It skips that for a body that captures a value of unknown rank. So the model's nodes move into a
  branch of an If that is always taken, and each loop's body captures such a value too.
- It keeps a dead tensor's buffer for the next tensor that it knows will have the same shape. So,
  with `hide_shapes`, shapes pass through that same value and can't be inferred.

The value is a zero out of a one-trip Loop, which onnxruntime neither folds nor gives a shape.

Precondition: `release_obstacle` finds none.
Postcondition: the same interface and the same function. Large weights stay outside the If, where
they are held once.
"""

from lowtide.passes.release.wrapping import release, release_obstacle

__all__ = ["release", "release_obstacle"]
