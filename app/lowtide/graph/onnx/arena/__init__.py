"""A model's values as the buffers of one arena, those inside If, Loop and Scan included."""
