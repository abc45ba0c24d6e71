"""The LightningDataModules, which turn stored faces into batches of named tensors."""
