"""Operators that aten lacks, as `torch.library` custom ops. They need no `gems.enable()`."""

__all__: list[str] = []
