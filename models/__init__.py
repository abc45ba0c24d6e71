"""Networks, and the LightningModules around them. They map a batch of named tensors to logits of fake."""
