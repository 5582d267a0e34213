"""The folder for a firmware team.

firmware   what is said about the folder
resolver   TFLite Micro's names for operators
vectors    the self-test's samples
c_code     the C and C++, from templates/
readme     the README and interface.json
folder     what may be exported, and writing it
"""
