import pytest

from lowtide.report.origins import layer_at, layer_in


@pytest.mark.parametrize(
    ("name", "part", "family"),
    [
        (
            "/encoder/layer.3/attention/self/MatMul_1",
            "encoder/layer.3/attention",
            "encoder/layer.*/attention",
        ),
        ("layers.3.attn.qkv", "layers.3.attn", "layers.*.attn"),
        ("layers_12_mlp_fc1", "layers_12.mlp", "layers_*.mlp"),
        ("model/conv2d_7/Conv2D", "model/conv2d_7", "model/conv2d_*"),
        ("/stages.2/blocks.0/conv/Conv", "stages.2/blocks.0", "stages.2"),
        ("/embeddings/Gather_4/grad/Mul", "embeddings", "embeddings"),
        ("/stem/conv_3x3/act/Relu", "stem/conv_3x3", "stem/conv_3x3"),
    ],
)
def test_a_layer_is_read_from_a_name(name, part, family):
    layer = layer_in(name)
    assert (layer.part, layer.family) == (part, family)


@pytest.mark.parametrize("name", ["", "/Add", "input.12", "addmm_18", "4093", "a." * 50_000])
def test_a_counter_is_no_layer(name):
    assert layer_in(name) is None


def test_the_members_of_a_sequence_are_one_block():
    assert layer_at("up.0.1") == layer_at("up.0.2") == ("up.0", "up.0", "up.*")
