"""What a record is: its model, its Parquet columns and its id."""
