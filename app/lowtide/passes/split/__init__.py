"""Cuts a model into a pipeline of stages, each a model of its own.

Postcondition: each stage reads only the model's inputs and earlier stages' outputs, and run in
turn they give the model's outputs. A cut passes through no body and no quantized operator.
"""
