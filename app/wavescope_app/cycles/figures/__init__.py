"""Table in, Plotly figure out. No Streamlit."""
