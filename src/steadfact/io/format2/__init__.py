"""Result format 2: a JSON document that refers to named netCDF variables.

A JSON object is a dict unless it has one of these keys:

- "$object": an instance of a registered type, with its state under the other keys;
- "$type": a tuple, a set, an array, a dict with arbitrary keys, or a value that has a codec;
- "$variable": an array that is stored in the named netCDF variable;
- "$user_object": an index into the document's list of objects that are saved by name;
- "$ref": a further occurrence of the earlier value that has this "$id".
"""
