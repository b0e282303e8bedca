"""What a submit may carry, and what fair claiming needs."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    pass
