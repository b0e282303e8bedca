"""onnx's backend cases that the executor does not pass: a pattern of names, and the reason."""

KNOWN_FAILURES = {
    "test_bernoulli(_double|_seed)?": "The expected values are one generator's random draws.",
    "test_training_dropout(_default)?(_mask)?": "The expected mask is one generator's draws.",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "The case counts the overhang of ceil_mode as padding. onnxruntime and lowtide do not."
    ),
    "test_averagepool_1d_dilations_same_(lower|upper)": (
        "The case pads for the dilated window. onnxruntime and lowtide do not."
    ),
    "test_cast(like)?_FLOAT(16)?_to_U?INT[24]": (
        "The case makes zero of a number that is out of range. onnxruntime and lowtide wrap it."
    ),
    "test_scatter(_elements|nd)_mean.*": "onnxruntime lacks this reduction too, so it is refused.",
}
