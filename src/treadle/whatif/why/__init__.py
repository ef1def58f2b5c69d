"""Why a job waits, at one moment of a replay or of a live cluster, and what would start it."""
