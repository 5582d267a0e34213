"""Finds the rewrites that a plan's own refusals, faults and costs call for, and tries each on its target.

sites       the places that are worth changing, each with its other forms
choosing    which form the target takes best, compiled with its neighbours only
standing    when one plan is better than another
evidence    whether a form gives the results of what it replaces
saving      whether the model's file can hold it
processing  the pre- and post-processing around the network
"""
