"""Maps and charts of a `FittedModel`, reached through each model's ``plot`` accessor."""
