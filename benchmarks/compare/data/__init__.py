"""The public data sets, read in the forms that their publishers give."""
