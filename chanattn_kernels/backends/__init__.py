"""The kernel back ends, `triton` and `cpp`, and the choice between them and the reference."""
