"""What cells mean: one module for each kind of value, which recognises it in text and reads it."""
