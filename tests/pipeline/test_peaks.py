import lowtide
from tests.pipeline.graphs import BUFFERS, BUFFERS_PEAK, KIB, branches, replay, saved


def test_a_cost_graph_is_described_as_listed(tmp_path):
    graph = branches()
    found = lowtide.inspect(saved(tmp_path, graph))
    assert found.peak_bytes == max(found.profile_bytes) == replay(graph)[0]
    assert (found.steps, found.buffers, len(found.profile_bytes)) == (9, 9, 9)
    assert (found.peak.step, found.peak.node) == (4, "make_narrow0")
    assert [value.size_bytes for value in found.peak.values] == [64 * KIB] * 4 + [KIB]
    assert found.floor_bytes == 65 * KIB
    assert found.floor_node.startswith("make_narrow")


def test_a_buffer_list_has_no_nodes_and_its_peak_is_its_floor(tmp_path):
    found = lowtide.inspect(saved(tmp_path, BUFFERS))
    assert found.floor_bytes == found.peak_bytes == BUFFERS_PEAK
    assert (found.peak.node, found.floor_node) == (None, None)


def test_a_brief_spike_among_very_many_steps_shows_in_the_profile(tmp_path):
    steps = 10**15
    text = f"id,lower,upper,size\nlong,0,{steps},10\nspike,{steps // 3},{steps // 3 + 1},90\n"
    found = lowtide.inspect(saved(tmp_path, text))
    assert sorted(found.profile_bytes) == [10] * 511 + [100]
    assert found.peak.step == steps // 3
