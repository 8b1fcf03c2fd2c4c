"""The warehouse: immutable Parquet segments, a ledger of them, and DuckDB views on top."""
