"""Fast readers for the tables where pefile spends its time.

Each gives exactly what pefile would, or raises `Irregular` and leaves the table to pefile.
A warning is worded only as far as the format's list of warnings looks.
"""
