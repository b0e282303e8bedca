"""onnx's backend cases that the executor does not pass: a pattern of names, and the reason."""

KNOWN_FAILURES = {
    "test_bernoulli(_double|_seed)?": "The expected values are one generator's random draws.",
    "test_training_dropout(_default)?(_mask)?": "The expected mask is one generator's draws.",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "The case counts the overhang of ceil_mode as padding. onnxruntime and lowtide do not."
    ),
    "test_if_opt": "Optional has no kernel, and onnx's reference wraps its value in a list.",
    "test_scan_sum": "The batched Scan of opset 8 is left to onnx's reference, which fails on it.",
}
