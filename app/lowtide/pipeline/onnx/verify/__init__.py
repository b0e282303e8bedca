"""The one verifier. It holds any way of running a model to a reference's answers."""
