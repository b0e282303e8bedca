"""The stages that change what a model computes, each only if its option asks for it."""
