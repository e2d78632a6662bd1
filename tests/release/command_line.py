"""What each command accepts, as data. `python -m tests.release.command_line` prints it for a new release."""

import argparse
import importlib
import json

from gems.tools.cli import COMMANDS


def _described(action):
    return {
        "action": type(action).__name__.strip("_").removesuffix("Action"),
        "nargs": action.nargs,
        "type": getattr(action.type, "__name__", None),
        "default": action.default,
        "required": action.required,
        "choices": action.choices and list(action.choices),
    }


def arguments_of(command):
    """By flag, or by position from "0" on."""
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(COMMANDS[command][0]).add_arguments(parser)
    positional = [action for action in parser._actions if not action.option_strings]
    flags = {flag: _described(action) for action in parser._actions for flag in action.option_strings}
    return {str(position): _described(action) for position, action in enumerate(positional)} | flags


if __name__ == "__main__":
    print(json.dumps({command: arguments_of(command) for command in COMMANDS}, indent=1))
