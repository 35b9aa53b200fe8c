"""The checks: of each row, of each batch, and of the snapshot that is trained on."""
