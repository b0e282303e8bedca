"""Stock onnxruntime, always in a child process: a crash, a hang or a hog costs only that child."""
