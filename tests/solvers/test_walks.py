from lowtide.solvers.walks import post_order


def test_roots_and_needs_are_taken_as_listed_and_each_node_once():
    needs = {"a": "", "b": "a", "c": "a", "d": "cb", "e": "b", "unneeded": "a"}
    assert "".join(post_order("de", needs.get)) == "acbde"


def test_a_chain_may_be_deeper_than_the_stack():
    assert list(post_order([5000], lambda at: [at - 1] if at else [])) == list(range(5001))
