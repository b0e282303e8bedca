"""A linear Resize whose rows are looked up and blended."""

from tests.passes.chunk.splitting import Draft, forced_loops, subject_of


def test_a_blend_of_far_apart_numbers_does_not_overflow():
    draft = Draft(18, 0, dynamic=False)
    x = draft.Neg(draft.x("n", 2, "h", "w", within=(-3e38, 3e38)))
    subject = subject_of(draft, draft.Neg(draft.Resize(x, "", "", [3, 2, 20, 11], mode="linear")))
    [looped] = (
        looped
        for region, looped in forced_loops(*subject.sized(), draft)
        if any(member.split.lookup for member in region.members.values())
    )
    subject.assert_matched_by(looped)
