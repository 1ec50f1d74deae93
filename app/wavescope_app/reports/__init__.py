"""A run or a comparison as a list of sections, for the compare page and the HTML report. No Streamlit."""
