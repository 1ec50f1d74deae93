"""The only code that opens DuckDB: schema, migrations, runs, kept files and run bundles."""
