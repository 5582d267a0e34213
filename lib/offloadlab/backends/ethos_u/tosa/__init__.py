"""Arm's route from PyTorch: TOSA graphs, and the ExecuTorch programs that hold what Vela made of them.

stream     Vela's raw output, as a delegate holds it, and running that on the simulator
build      a TOSA graph with what Vela makes of it here: cost, and the tensors that can be seen
target     places a TOSA graph, and compiles parts of one
delegates  a program's Ethos-U delegates, and running a program
matching   which TOSA file belongs to which delegate
calls      one call of a delegate beside a fresh build of its TOSA; what a program costs
plans      the plan of a program, with or without its TOSA
faults     what is known to go wrong on this route
"""
