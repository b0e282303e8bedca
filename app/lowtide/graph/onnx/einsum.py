"""The equations of Einsum."""

import string
from collections import Counter
from collections.abc import Sequence


def spelled_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A letter for each axis of the operands, which have these ranks, and of the result."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = (
            letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha()
        )
        result = "..." + "".join(sorted(once))
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)

    def spelled(term: str, count: int) -> str:
        """Ellipses broadcast, so their last axes are the ones that share a letter."""
        return term.replace("...", spare[:count][::-1])

    return list(map(spelled, terms, hidden)), spelled(result, max(hidden))
