"""How a training step is executed: compilation, activation checkpointing and the memory estimate."""
