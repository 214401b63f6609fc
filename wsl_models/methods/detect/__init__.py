"""Separate objects from tags, on any kind of photo: each class is the photo's subject, or a detail in it."""
