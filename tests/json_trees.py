"""Walks and edits JSON data, for the tests of saved files."""


def leaves(data, path=()):
    yield path, data
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, (*path, key))


def changed(data, path, value):
    if not path:
        return value
    edited = data.copy()
    edited[path[0]] = changed(data[path[0]], path[1:], value)
    return edited
