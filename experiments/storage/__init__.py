"""Output folders: their files, what identifies them, and reading older formats."""
