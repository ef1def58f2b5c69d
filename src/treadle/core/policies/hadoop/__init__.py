"""What Hadoop's two policies have in common."""
