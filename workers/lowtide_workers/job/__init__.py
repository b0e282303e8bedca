"""The processes below a worker, which load the engine and hold no credentials.

worker ── fork server ── supervisor ── job ── onnxruntime
"""
