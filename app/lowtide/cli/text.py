"""Names from a user's graph, made safe for a terminal."""


def printable(text: str) -> str:
    """Control characters are spelt out, so a name can't move the cursor or forge a line."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )
