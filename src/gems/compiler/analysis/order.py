"""Program order, through nested control flow."""

from collections.abc import Iterator

from ..ir import Op, Region, Value
from ..opset import CONTROL_FLOW


class Order:
    """Numbers the ops of a function; the bodies of combiners are left out."""

    def __init__(self, body: Region) -> None:
        self.ops: list[Op] = []
        self.position: dict[Op, int] = {}
        self.end: dict[Op, int] = {}
        self.region_of: dict[Op | Value, Region] = {}
        self.owner: dict[Region, Op] = {}
        self._number(body)

    def _number(self, region: Region) -> None:
        self.region_of.update(dict.fromkeys(region.arguments, region))
        for op in region.ops:
            self.position[op] = len(self.ops)
            self.ops.append(op)
            self.region_of.update(dict.fromkeys([op, *op.results], region))
            for inner in op.regions if op.name in CONTROL_FLOW else ():
                self.owner[inner] = op
                self._number(inner)
            self.end[op] = len(self.ops) - 1

    def crossed(self, value: Value, reader: Op) -> Iterator[Op]:
        """The control flow around `reader` that does not hold the definition of `value`."""
        while (region := self.region_of[reader]) is not self.region_of[value]:
            reader = self.owner[region]
            yield reader

    def horizon(self, value: Value, reader: Op) -> int:
        """The last position at which `value` must still be live for `reader`.

        That is the end of any loop or branch around the reader that does not also hold the definition.
        """
        return max((self.end[op] for op in self.crossed(value, reader)), default=self.position[reader])
