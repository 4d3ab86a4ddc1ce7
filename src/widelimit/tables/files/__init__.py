"""From the bytes of a text file, a workbook or a Parquet file to frames, a batch of rows at a time."""
