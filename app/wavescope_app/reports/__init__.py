"""A run or a comparison as one HTML file, from each page's sections. No Streamlit."""
