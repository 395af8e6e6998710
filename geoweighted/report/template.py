"""The HTML page of a report, as a format string. Its policy lets it load nothing from the web."""

PAGE_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 64rem; margin: 2rem auto;
        padding: 0 1rem; overflow-wrap: break-word; }}
h1 {{ line-height: 1.2; }}
h2 {{ font-size: 1.15rem; margin: 2rem 0 .5rem; border-bottom: 1px solid #ddd;
      break-after: avoid; }}
p, li {{ max-width: 48rem; }}
li {{ margin-bottom: .4rem; }}
table {{ border-collapse: collapse; display: block; overflow-x: auto;
         font-variant-numeric: tabular-nums; }}
th, td {{ padding: .2rem .7rem; text-align: right; }}
.dataframe td, .dataframe tbody th {{ white-space: nowrap; }}
tbody th {{ text-align: left; vertical-align: top; }}
tbody tr:nth-child(odd) {{ background: #f5f5f5; }}
.notes ul {{ background: #fff8e6; border-left: 4px solid #e69f00; padding: .6rem 1rem .2rem 2rem; }}
.references p {{ padding-left: 2em; text-indent: -2em; font-size: .9rem; margin: .3rem 0; }}
figure {{ margin: 2rem 0; break-inside: avoid; }}
figcaption {{ margin-bottom: .4rem; }}
figure div {{ overflow-x: auto; }}
svg {{ max-width: 100%; height: auto; }}
@media screen and (max-width: 40rem) {{ .wide svg {{ max-width: 44rem; }} }}
@media print {{
  body {{ font-size: 10pt; margin: 0; }}
  table {{ display: table; font-size: 8pt; }}
  th, td {{ padding: .15rem .35rem; }}
  section {{ break-inside: avoid; }}
  figure {{ margin: 1rem 0; }}
  figure:not(.wide) svg {{ max-height: 10.5cm; }}
  svg {{ max-height: 22cm; }}
}}
</style>
</head>
<body>
<h1>{title}</h1>
{findings}
<div class="notes">{notes}</div>
{tables}
<h2>Figures</h2>
{figures}
<section><h2>Methods</h2><p>{methods}</p></section>
<section class="references"><h2>References</h2>{references}</section>
</body>
</html>
"""
