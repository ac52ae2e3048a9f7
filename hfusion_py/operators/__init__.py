"""A printed Ascend C operator as its owner meets it: its calls, its test and its package.

`build.py` lowers its variants, and `operator.py` calls it on the CPU model. `cases.py` stores a
case of each variant for `check.py`, which goes into every project as it is. `package.py` makes one
package of several operators.
"""
