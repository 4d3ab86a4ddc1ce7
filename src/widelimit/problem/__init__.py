"""What is trained, on what, and how. Every class here checks its own arguments."""
