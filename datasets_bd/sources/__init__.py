"""List and read the files of directories, archives, Parquet files and Hub repositories."""
