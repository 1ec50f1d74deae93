"""What a fitted model says: picks, accuracy, landscapes and workload totals."""
