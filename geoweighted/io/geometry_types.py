"""pyogrio's names for geometry types with M values, which it does not infer."""

import geopandas as gpd


def get_measured_geometry_type(
    geometries: gpd.GeoSeries, base_type: str | None = None
) -> str | None:
    """Return the layer type that keeps the M values of ``geometries``, or None if they have none.

    ``base_type``, such as ``"Polygon"``, defaults to the type that all the geometries share.
    """
    if not geometries.has_m.any():
        return None
    base_types = [base_type] if base_type else geometries.geom_type.dropna().unique()
    if len(base_types) > 1 or base_types[0] == "GeometryCollection":
        raise ValueError("This format keeps M values only for a single geometry type. Use .gpkg.")
    if geometries.has_z.any():
        return f"Measured 3D {base_types[0]}"
    return "PointM" if base_types[0] == "Point" else f"Measured {base_types[0]}"
