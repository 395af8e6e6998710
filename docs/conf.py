from geoweighted import __version__

project = "geoweighted"
release = __version__
copyright = "the geoweighted developers"

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
exclude_patterns = ["_build", "jupyter_execute"]
html_theme = "furo"
html_title = project
html_static_path = ["_static"]
html_css_files = ["tables.css"]

myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 300
nb_output_stderr = "remove"  # progress bars

_ROUTED = ("fit", "predict", "predict_proba", "score", "transform", "inverse_transform")
autodoc_default_options = {
    "exclude-members": ", ".join(
        ["get_metadata_routing", "set_output", *(f"set_{name}_request" for name in _ROUTED)]
    )
}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"
default_role = "py:obj"
napoleon_use_ivar = True
