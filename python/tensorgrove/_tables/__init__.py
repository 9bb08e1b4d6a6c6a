"""Containers as tables: CSV, JSON, Arrow, Parquet, pandas and MDS."""
