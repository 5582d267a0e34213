"""Running a plan beside the reference: errors, verdicts, accuracy and the result file."""
