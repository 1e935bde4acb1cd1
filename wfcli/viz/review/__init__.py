"""The HTML page of `wf view`: a gallery and a WebGL viewer, built on plotly.js."""
