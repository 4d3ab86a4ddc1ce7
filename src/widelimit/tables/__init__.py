"""Users' tables: files to typed frames, and typed frames to a model's numeric inputs."""
