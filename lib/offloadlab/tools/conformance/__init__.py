"""Generated tests of a backend.

models     seeded .tflite files of one layer or a chain
drawing    which of those a target gets, and in which format
stimuli    the samples that each case gets
recipes    a graph for a pattern of a rule target, from the settings of some `knobs`
limits     the settings of those knobs on both sides of each limit
judging    one case on the target; its failure, reduced and given a cause
run        all cases, on an executor, as one table
findings   what that table says, by operator and by cause
"""
