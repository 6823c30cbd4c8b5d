"""Reading a .pt2 as data, and finding what in it is code.

The format decides from this what needs approval, and the backend loads only what this reads, so the two cannot see
different things in one file. It also runs in the user's interpreter, and so imports only the standard library.
"""
