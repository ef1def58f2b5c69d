"""The side of a step that is `srun`: what it asks the manager for, tells the step daemons, and hears from them."""
