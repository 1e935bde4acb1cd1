"""Mesh file formats. Each reader returns a `Mesh`, which has no faces if the file holds only points."""
