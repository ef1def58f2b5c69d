"""Serves YARN's own clients. Its manager side and its node side never import each other."""
