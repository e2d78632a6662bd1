"""Makes plain `enable()` serve the calls on which `gems tune OP` left gems ahead of stock torch."""

import os
from collections.abc import Callable
from typing import Any

from ....backends.backend import Backend
from ....backends.defaults import SIZE_FACTS, TEXT_FACTS, VERSION, rules_in, user_files
from ....backends.tables import read_table_file
from ....backends.tuned import bucket_of, device_name
from ....meta.dtypes import name_of
from ....userfiles import locked_folder, write_text
from .calls import Sample, calls_of, memory_as_when_enabled
from .files import Table, render_file, render_rule, with_other_forms

# Above the noise of one measurement, since a single one decides here.
_LEAST_SPEEDUP = 1.05
_ROUNDS = 9
# These follow from the others, or are not sizes that a tuned tile depends on.
_LEFT_OPEN = ("products", "row_alignment", "alignment")


def stored_winners(backend: Backend) -> list[Table]:
    """Raises for a file that cannot be read, which is then left as it is."""
    if not os.path.exists(path := user_files(backend).winners):
        return []
    document = read_table_file(path, VERSION)
    rules_in(path, document, backend)
    return list(document.get("rule", []))


def store_if_ahead(backend: Backend, program: Callable[[], Any]) -> list[Sample]:
    """Times the program's calls, and returns those that win. One that no longer wins loses its rule."""
    with memory_as_when_enabled(backend):
        samples = [call.measure(_ROUNDS) for call in calls_of(program, backend) if call.can_be_served()]
    winners = [sample for sample in samples if sample.speedup >= _LEAST_SPEEDUP]
    path = user_files(backend).winners
    if not winners and not os.path.exists(path):
        return []
    with locked_folder(path):
        outdated = [_rule(backend, sample) for sample in samples]
        rules = [rule for rule in stored_winners(backend) if rule not in outdated]
        rules += [_rule(backend, sample) for sample in winners]
        heading = f"Written by `gems tune`: the calls that beat stock torch on {device_name(backend)}."
        write_text(path, render_file(heading, [], map(render_rule, rules)))
    return winners


def _rule(backend: Backend, sample: Sample) -> Table:
    """It reaches as far as tuned tiles do: over sizes that round up to the same powers of two."""
    facts = vars(sample.facts)
    sizes = {name: facts[name] for name in SIZE_FACTS if facts[name] and name not in _LEFT_OPEN}
    when = {name: facts[name] for name in TEXT_FACTS}
    when |= {name: [int(most) // 2 + 1, most] for name, most in bucket_of(sizes).items()}
    ops = with_other_forms(backend, [sample.overload])
    return {"ops": ops, "dtypes": [name_of(facts["dtype"])], "when": when, "serve": True}
