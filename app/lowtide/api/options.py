"""/v1/options: how a job would read its options."""

from typing import Annotated

from fastapi import APIRouter, Body

from lowtide.contract.options import Options

router = APIRouter(prefix="/options", tags=["jobs"])


@router.post("")
async def parse_options(options: Annotated[Options, Body(embed=True)]) -> Options:
    """The options as a job would have them, with sizes in bytes and with every default.

    Nothing is run, so options that only a graph can rule out are not refused here.
    """
    return options
