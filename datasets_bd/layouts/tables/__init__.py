"""Read tables and lists that refer to images.

Each file is parsed into `rows` and becomes a `table_file`, and a source's files form one `table`.
It provides the `labels` (from its `columns`, their `values` and `label_cells`), the `splits` and
the `groups`. `spaces` finds the columns of space-separated lists.
"""
