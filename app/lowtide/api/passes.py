"""/v1/passes: the catalogue."""

from fastapi import APIRouter

from lowtide.contract.passes import PASSES, PassList

router = APIRouter(prefix="/passes", tags=["passes"])


@router.get("")
async def list_passes() -> PassList:
    """Each pass, when it applies, and which passes may follow it.

    Two passes can be in one job only if one of them may follow the other.
    """
    return PassList(items=list(PASSES.values()))
