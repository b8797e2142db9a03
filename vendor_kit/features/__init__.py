"""From a file's bytes to the 2,568 values of the EMBER version 3 format."""
