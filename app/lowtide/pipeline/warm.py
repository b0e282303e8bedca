"""`python -m lowtide.pipeline.warm` compiles the solvers, so that no job has to."""

from lowtide.pipeline import warm_up

if __name__ == "__main__":
    warm_up()
