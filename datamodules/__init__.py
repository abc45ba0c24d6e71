"""Corpora, video, faces, the store and the LightningDataModules that read it.

Nothing heavy is imported here: indexing and auditing a corpus need no torch.
"""
