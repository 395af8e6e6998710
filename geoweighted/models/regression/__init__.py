"""Local regression: in predictor space (LWLR), and in geographic space (GWR, mixed GWR, MGWR)."""
