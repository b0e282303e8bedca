"""Mixed precision: fp16 wherever an operator and its values tolerate it.

Precondition: `plain_casts` has run, and the shapes are those of the model that it left.
Postcondition: the same interface, and the same function up to rounding. Trained weights,
positions and angles stay fp32.
"""
