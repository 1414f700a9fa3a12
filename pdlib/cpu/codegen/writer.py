"""Collects the text of one LLVM function. Only numbers and pdlib's own words enter it."""

from contextvars import ContextVar


class Writer:
    """The function that is being written."""

    def __init__(self, declarations: dict[str, None]) -> None:
        self.declarations = declarations  # shared by all the functions of a module
        self.entry: list[str] = []  # stack slots, which must come first to become registers
        self.lines: list[str] = []
        self._names = 0

    def name(self) -> str:
        """A new name for a value or a block."""
        self._names += 1
        return f"v{self._names}"

    def assign(self, instruction: str) -> str:
        """Append an instruction and return the name of its result."""
        name = f"%{self.name()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def slot(self, llvm_type: str, count: int = 1) -> str:
        """Room on the stack."""
        name = f"%{self.name()}"
        self.entry.append(f"{name} = alloca {llvm_type}, i64 {count}, align 64")
        return name

    def text(self, header: str) -> str:
        """The whole function."""
        return "\n".join([f"define {header} nounwind {{", *self.entry, *self.lines, "}"])


current: ContextVar[Writer] = ContextVar("writer")
