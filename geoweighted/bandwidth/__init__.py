"""Bandwidth selection, shared by all models.

`selection` is the entry point. It takes a `criteria.Criterion`, finds the range in `bounds`, and
minimises the criterion in `optimizer`, inside a search of the `time_scale` if there is a time.
"""
