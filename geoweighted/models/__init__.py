"""The arithmetic of each model, as a `Method`, and the `FittedModel` that runs one."""
