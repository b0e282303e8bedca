"""Gradient accumulation: a backward pass that takes the batch a micro-batch at a time.

The loss is some function of sums over the examples, and of the weights. That function, the *tail*,
is differentiated once, outside the loop. Its derivative by each sum then seeds the backward pass
of every micro-batch, so the gradients add up to the whole batch's whatever the tail does.

Precondition: the model treats each example alone until its loss adds them up. Otherwise it is
refused, with the node that mixes them. What is only assumed of its shapes is computed as a guard,
and a run in which one fails takes the whole batch in one trip.
Postcondition: the interface and, up to rounding and random draws, the results of the whole batch.
"""
