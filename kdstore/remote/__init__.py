"""Indexes behind URLs, whose blocks are copied into a local cache as they are needed."""
