"""Other ways to write an operator, which split where the operator itself does not."""
