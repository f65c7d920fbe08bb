"""The commands that staff can type."""


def run(store, command):
    if command == "count":
        return str(len(store.items))
    raise ValueError(f"unknown command: {command}")
