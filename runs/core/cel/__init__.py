"""CEL as its specification has it, around a library that falls short in a few places.

The library parses and computes. Its loops are quadratic and stop at errors that they should pass
over, and it rounds long numbers. So `plans` takes loops and plain field reads out of an expression,
`evaluation` does those in Python, and `functions` and `corrections` replace the functions and
operators that differ. Google's runtime conforms, but its Python binding (cel-expr-python 0.1.4)
cuts a text at a NUL and can crash the process.

Start with `expressions`, which is what other packages call.
"""
