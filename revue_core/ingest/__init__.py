"""Read files, URLs and frames into typed columns, independently of the table schemas."""
