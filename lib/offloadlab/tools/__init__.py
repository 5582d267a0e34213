"""What to do with a plan or a result: check, advise, reduce, compare with a baseline, sweep."""
