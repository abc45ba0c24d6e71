"""Composing settings into a config, checking it, and building the objects that it names."""
